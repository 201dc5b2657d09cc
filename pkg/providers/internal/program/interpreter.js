// The interpreter of a JavaScript context. It needs only Node 18.
//
// Each cell comes down the socket on descriptor 4, with the paths of its own stdin, stdout, stderr
// and displays. One byte, its exit status, goes back. docs/guest.md has the formats.
// The inspector runs a cell as a browser's console would, which allows await and declaring a name again.
{
  // A cell may declare any of these names for itself.
  const { Buffer, Error, JSON, Number, Promise, Proxy, Set, String, clearTimeout, process, require, setImmediate } = globalThis;
  const fs = require("fs"), Module = require("module"), net = require("net"), path = require("path");
  const util = require("util"), vm = require("vm");

  const MAX_TEXT = 256 << 10;
  // The one display of a cell that did not run. It holds the name of the variable that was in the way.
  const REFUSED_VARIABLE = "sandyard/refused-variable";
  // If a cell has this variable, its exception goes only to its result, and not to stderr too.
  const QUIET_EXCEPTIONS = "SANDYARD_QUIET_EXCEPTIONS";
  const OWN_FRAME = /\n +at (?:new Promise |.*\bnode:(?:sandyard|inspector|vm|internal\/)).*?( \{)?$/gm;
  const NO_STDIO = ["/dev/null", "/dev/null", "/dev/null"];

  const inspector = new (require("inspector").Session)();
  inspector.connect();

  // ask is for the inspector's methods that answer at once.
  const ask = (method, params) => {
    let answer;
    inspector.post(method, params, (error, result) => (answer = { error, result }));
    if (answer.error) throw answer.error;
    return answer.result;
  };

  // own holds what the inspector and rewritten imports must find by name.
  const own = {};
  Object.defineProperty(globalThis, "$sandyard", { value: own });
  const ownId = ask("Runtime.evaluate", { expression: "$sandyard" }).result.objectId;

  // fetchValue returns the value that the inspector describes.
  const fetchValue = ({ objectId, value, unserializableValue }) => {
    const functionDeclaration = "function (value) { this.value = value }";
    ask("Runtime.callFunctionOn", { objectId: ownId, functionDeclaration, arguments: [{ objectId, value, unserializableValue }] });
    return own.value;
  };

  // Imports. The inspector has none, so each becomes a call. V8 says where they are.

  const IMPORT_STATEMENT = /^import\s*(?:([^"'`;]+?)\s*from\s*)?("[^"\n]*"|'[^'\n]*')(?:\s*(with|assert)\s*(\{[^}]*\}))?/;

  // firstImport returns the place of the first `import` that is a keyword, or -1.
  // Spelt `export` it is a syntax error there, and harmless in a string, in a comment or as a property.
  const firstImport = (source) => {
    const start = "async () => {", probe = start + source.replace(/\bimport\b/g, "export") + "\n}";
    const failure = ask("Runtime.compileScript", { expression: probe, sourceURL: "", persistScript: false }).exceptionDetails;
    if (!failure) return -1;
    const linesBefore = probe.split(/(?<=\n|\r(?!\n)|[\u2028\u2029])/).slice(0, failure.lineNumber);
    const at = linesBefore.join("").length + failure.columnNumber - start.length;
    return source.startsWith("import", at) ? at : -1;
  };

  // declarationFor turns an import statement into a declaration with as many lines.
  const declarationFor = (statement, clause = "", specifier, keyword, attributes) => {
    const load = (names) => `await $sandyard.importNames(${specifier}, ${keyword ? `{ ${keyword}: ${attributes} }` : "void 0"}, ${JSON.stringify(names)})`;
    const parts = clause.replace(/\/\/.*|\/\*[^]*?\*\//g, "").replace(/^\s*([^\s,{*]+)/, "default as $1").split(/[{},]/);
    const pairs = parts.map((part) => part.trim().split(/(?<=\*)\s*as\s+|\s+as\s+/)).filter(([name]) => name);
    const named = pairs.filter(([name]) => name !== "*"), whole = pairs.find(([name]) => name === "*");
    const loaded = load(named.map(([name]) => name)).replace(/\n/g, " ");
    const declaration = `const {${named.map((pair) => pair.join(": "))}} = ${loaded}${whole ? `, ${whole[1]} = ${loaded}` : ""};`;
    return declaration + statement.replace(/[^\n]/g, "");
  };

  const rewriteImports = (source) => {
    if (!/\bimport\b/.test(source)) return source;
    // compileScript needs the runtime enabled, in which state the inspector would keep all that is logged.
    ask("Runtime.discardConsoleEntries");
    ask("Runtime.enable");
    for (let at = firstImport(source); at >= 0; at = firstImport(source)) {
      const rest = source.slice(at);
      const rewritten = /^import\s*[(.]/.test(rest) ? "$sandyard." + rest : rest.replace(IMPORT_STATEMENT, declarationFor);
      if (rewritten === rest) break; // it is malformed, as running it will say
      source = source.slice(0, at) + rewritten;
    }
    ask("Runtime.disable");
    return source;
  };

  own.importNames = async (specifier, options, names) => {
    const module = await own.import(specifier, options), missing = names.find((name) => !(name in module));
    if (missing) throw new SyntaxError(`The module '${specifier}' has no export named '${missing}'`);
    return module;
  };

  // followFolder has require and import start from the working folder, wherever that is when they are called.
  const followFolder = () => {
    const file = () => path.join(process.cwd(), "cell.js");
    own.import = (...args) => {
      const module = new Module(file());
      module._compile("module.exports = (specifier, options) => import(specifier, options)", file());
      return module.exports(...args);
    };
    Object.defineProperty(own.import, "meta", {
      get: () => ({ url: require("url").pathToFileURL(file()).href, filename: file(), dirname: process.cwd() }),
    });
    globalThis.require = new Proxy(require, {
      apply: (_, __, args) => Module.createRequire(file())(...args),
      get: (_, name) => Module.createRequire(file())[name],
    });
    for (const [name, get] of [["__filename", file], ["__dirname", () => process.cwd()]]) {
      Object.defineProperty(globalThis, name, { get, configurable: true });
    }
  };

  // Input and output.

  let stdin;

  // useStdio replaces descriptors 0 to 2. Node has no dup2, but a new file gets the lowest number that is free.
  const useStdio = (paths) => {
    stdin?.destroy();
    stdin = undefined;
    paths.forEach((name, fd) => {
      fs.closeSync(fd);
      if (fs.openSync(name, fd ? fs.constants.O_WRONLY : fs.constants.O_RDONLY) !== fd) process.exit(125); // another thread took it
    });
  };

  const prepareStdio = () => {
    useStdio(NO_STDIO);
    // Made for a file, these write at once to whatever their descriptor has become.
    // A stream's own write would stay busy for ever if a timeout stopped the cell within it.
    for (const output of [process.stdout, process.stderr]) {
      output.write = (data, ...rest) => {
        fs.writeFileSync(output.fd, data, typeof rest[0] === "string" ? rest[0] : "utf8");
        if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1), null);
        return true;
      };
    }
    const leftOpen = { read: fs.read, close: (_, done) => done() };
    Object.defineProperty(process, "stdin", { get: () => (stdin ??= fs.createReadStream(null, { fd: 0, fs: leftOpen })) });
  };

  const display = (fd, mime, text, isValue) => fs.writeFileSync(fd, `${mime} ${Buffer.byteLength(text)} 0 ${+isValue}\n${text}`);

  const shorten = (text) =>
    text.length <= MAX_TEXT ? text : `${text.slice(0, MAX_TEXT / 2)}\n[${text.length - MAX_TEXT} characters left out]\n${text.slice(-MAX_TEXT / 2)}`;

  // describe returns the name, message and traceback of anything that can be thrown, without the interpreter's own frames.
  const describe = (thrown) => {
    if (!util.types.isNativeError(thrown) && !(thrown instanceof Error)) {
      return ["Uncaught", typeof thrown === "string" ? thrown : util.inspect(thrown), `Uncaught ${util.inspect(thrown)}\n`];
    }
    const name = (thrown.name ?? "Error") === "Error" ? thrown.constructor?.name || "Error" : thrown.name;
    const trace = util.inspect(thrown).replace(OWN_FRAME, "$1");
    return [String(name), String(thrown.message), trace + "\n"];
  };

  // report follows the last display. The three fields fit in 64 KiB.
  const report = (fd, thrown, quiet) => {
    const [name, value, trace] = describe(thrown).map((text) => Buffer.from(text));
    const fields = [name.subarray(0, 256), value.subarray(0, 16 << 10), trace.subarray(0, 47 << 10)];
    fs.writeFileSync(fd, Buffer.concat([Buffer.from(`exception ${fields.map((field) => field.length).join(" ")}\n`), ...fields]));
    if (!quiet) fs.writeFileSync(2, trace);
  };

  // Variables.

  const [readAtStart, ...toPutBack] = process.argv.splice(1), atStart = { ...process.env };

  const splitEntry = (entry) => entry.split(/=([^]*)/, 2);

  // setVariables returns what it has replaced.
  const setVariables = (entries) =>
    entries.map(([name, value]) => {
      const before = process.env[name];
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
      return [name, before];
    });

  // Cells.

  let cells = 0;
  // running is the cell that is under way: the timers that it has set, and how to interrupt it.
  let running;
  // unheard is the latest error that nothing caught while no cell was running.
  let unheard = "";

  class Interrupted extends Error {
    name = "Interrupted";
    stack = "Interrupted: the cell was stopped\n    at node:sandyard";
  }

  // thrownBy adds the place of a syntax error, which is in no stack, and the cure for a common one.
  const thrownBy = ({ exception, lineNumber }, number) => {
    const thrown = fetchValue(exception);
    if (exception.className !== "SyntaxError" || /<cell-\d+>/.test(thrown.stack)) return thrown;
    const redeclared = thrown.message.endsWith("has already been declared");
    const advice = redeclared ? "; a later cell can declare it again only with the same keyword" : `\n    at <cell-${number}>:${lineNumber + 1}`;
    thrown.stack = `SyntaxError: ${thrown.message}${advice}`;
    return thrown;
  };

  const evaluate = (source) =>
    new Promise((resolve, reject) => {
      const number = ++cells, expression = `${rewriteImports(source)}\n//# sourceURL=<cell-${number}>`;
      const params = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
      own.start = () =>
        inspector.post("Runtime.evaluate", params, (error, answer) => {
          if (error) reject(error);
          else if (answer.exceptionDetails) reject(thrownBy(answer.exceptionDetails, number));
          else resolve(fetchValue(answer.result));
        });
      // Until the first await, this lets SIGINT stop even a loop.
      try {
        vm.runInThisContext("$sandyard.start()", { filename: "node:sandyard", breakOnSigint: true });
      } catch {
        running.abandon();
      }
    });

  // untilInterrupted runs a cell. One that is interrupted must not go on later, so its timers
  // are cleared, and if anything else that it started could wake it, the interpreter exits.
  const untilInterrupted = (source) =>
    new Promise((resolve, reject) => {
      const before = process.getActiveResourcesInfo();
      const isNew = (kind) => !before.includes(kind) || !before.splice(before.indexOf(kind), 1);
      const abandon = () => {
        running.timers.forEach((timer) => clearTimeout(timer));
        if (process.getActiveResourcesInfo().some(isNew)) process.exit(130);
        reject(new Interrupted("the cell was stopped"));
      };
      running = { timers: new Set(), abandon };
      evaluate(source).then(resolve, reject);
    });

  const watchTimers = () => {
    const apply = (set, _, args) => {
      const timer = set(...args), timers = running?.timers;
      if (timers?.size > 10_000) timers.clear(); // one that is still set then ends the interpreter at an interrupt
      timers?.add(timer);
      return timer;
    };
    for (const name of ["setTimeout", "setInterval"]) globalThis[name] = new Proxy(globalThis[name], { apply });
  };

  // run returns the cell's exit status.
  const run = async (source, folder, wanted, displays) => {
    const obstacle = wanted.find(([name, value]) => name.match(readAtStart) && value !== atStart[name]);
    if (obstacle) {
      display(displays, REFUSED_VARIABLE, obstacle[0], false);
      return 125;
    }
    fs.writeFileSync(2, unheard);
    unheard = "";
    const replaced = setVariables(wanted.filter(([name]) => name !== QUIET_EXCEPTIONS));
    try {
      if (folder) process.chdir(folder);
      const value = await untilInterrupted(source.replace(/^\ufeff/, "").replace(/^#!/, "//"));
      if (value !== undefined) display(displays, "text/plain", shorten(util.inspect(value)), true);
      return Number(process.exitCode ?? 0);
    } catch (thrown) {
      report(displays, thrown, wanted.some(([name, value]) => name === QUIET_EXCEPTIONS && value));
      return thrown instanceof Interrupted ? 130 : 1;
    } finally {
      await new Promise(setImmediate); // by then a rejection that the cell left unhandled has been heard
      running = process.exitCode = own.value = undefined;
      setVariables(replaced);
      ask("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    }
  };

  const serve = async (guest, fields) => {
    const [displaysPath, source, folder, ...entries] = fields.slice(3);
    useStdio(fields.slice(0, 3));
    for (const output of [process.stdout, process.stderr]) output._undestroy?.(); // an earlier cell may have ended it
    const displays = fs.openSync(displaysPath, fs.constants.O_WRONLY);
    const status = await run(source, folder, entries.map(splitEntry), displays);
    fs.closeSync(displays);
    useStdio(NO_STDIO);
    guest.write(Buffer.of(status));
  };

  const listen = () => {
    const guest = new net.Socket({ fd: 4 });
    let received = Buffer.alloc(0);
    guest.on("close", () => process.exit(137)); // it is about to be killed
    guest.on("data", (data) => {
      received = Buffer.concat([received, data]);
      if (received.length < 4 || received.length < 4 + received.readUInt32BE()) return;
      const fields = received.subarray(4).toString().split("\0");
      received = Buffer.alloc(0);
      serve(guest, fields).catch(() => process.exit(125));
    });
  };

  const hear = (thrown) => {
    const text = `Uncaught ${describe(thrown)[2].replace(/^Uncaught /, "")}`;
    if (running) fs.writeFileSync(2, text);
    else unheard = `Since the last cell: ${text}`;
  };

  fs.closeSync(3);
  process.execArgv.splice(-2); // a child that is forked must not run this
  setVariables(toPutBack.map(splitEntry));
  prepareStdio();
  followFolder();
  watchTimers();
  process.on("uncaughtException", hear).on("unhandledRejection", hear).on("SIGINT", () => running?.abandon());
  listen();
}
