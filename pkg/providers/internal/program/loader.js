// Runs the source on descriptor 3 as a module in the current folder.
{
  const fs = require("fs"), Module = require("module");
  const source = fs.readFileSync(3, "utf8");
  fs.closeSync(3);
  const main = new Module(".");
  main.filename = require("path").resolve("[eval]");
  main.paths = module.paths;
  main._compile(source, main.filename);
}
