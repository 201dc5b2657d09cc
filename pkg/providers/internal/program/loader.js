// Runs the file that is the first argument as Node would, but as if its folder were the working one.
{
  const fs = require("fs"), path = require("path"), vm = require("vm"), Module = require("module");
  const { pathToFileURL } = require("url");
  const cwd = process.cwd();
  let file = fs.realpathSync(process.argv[1]);
  const source = fs.readFileSync(file, "utf8");

  // A child that is forked must not run this loader, and an ES module must not find these names.
  process.execArgv.splice(-2);
  for (const name of ["module", "exports", "require", "__filename", "__dirname"]) delete globalThis[name];

  // The extension says which kind of module it is, so that no package.json does.
  const isESModule = () => {
    try {
      vm.compileFunction(source, ["exports", "require", "module", "__filename", "__dirname"]);
      return false;
    } catch (error) {
      return /\b(import|export|await)\b/.test(source) || /already been declared/.test(error.message);
    }
  };
  if (isESModule()) {
    const folder = path.dirname(file), renamed = file.replace(/cjs$/, "mjs");
    fs.chmodSync(folder, 0o700);
    fs.renameSync(file, renamed);
    fs.chmodSync(folder, 0o500);
    file = renamed;
  }
  process.argv[1] = file;

  // __dirname comes from path.dirname, and so do the folders in which require looks.
  const { dirname } = path;
  path.dirname = (name) => (name === file ? cwd : dirname(name));

  // import needs a hook for the same.
  if (/\bimport\b/.test(source)) {
    const urls = [file, path.join(cwd, path.basename(file))].map((name) => pathToFileURL(name).href);
    const hook = ([real, inCwd]) => (specifier, context, next) =>
      next(specifier, context.parentURL === real ? { ...context, parentURL: inCwd } : context);
    if (Module.registerHooks) {
      Module.registerHooks({ resolve: hook(urls) });
    } else if (Module.register) {
      Module.register("data:text/javascript," + encodeURIComponent(`export const resolve = (${hook})(${JSON.stringify(urls)})`));
    }
  }
  process.nextTick(Module.runMain, file);
}
