#!/usr/bin/env node
// Stands before npm and npx on the PATH, where nothing is preloaded into Node.
// npm takes the nearest folder with a node_modules for its project. Ours, through which import
// finds installed packages, would make that the root for every folder outside a project.
"use strict";
const fs = require("fs"), path = require("path");

const name = path.basename(__filename);
const isOther = (file) => fs.existsSync(file) && fs.realpathSync(file) !== __filename;
const next = process.env.PATH.split(":").map((folder) => path.resolve(folder, name)).find(isOther);
if (!next) {
  console.error(`${name}: command not found`);
  process.exit(127);
}

if (/\/np[mx]-cli\.js$/.test(fs.realpathSync(next))) {
  const { stat, lstat } = fs.promises;
  fs.promises.stat = (file, ...rest) => (file === "/node_modules" ? lstat : stat)(file, ...rest);
  process.argv[1] = next;
  process.nextTick(require("module").runMain, next);
} else {
  // A version manager's script, which may look on the PATH in its turn.
  const PATH = process.env.PATH.split(":").filter((folder) => folder !== __dirname).join(":");
  const { status } = require("child_process").spawnSync(next, process.argv.slice(2), { stdio: "inherit", env: { ...process.env, PATH } });
  process.exit(status ?? 1);
}
