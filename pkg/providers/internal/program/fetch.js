// Preloaded into Node, so that fetch goes through the sandbox's proxy. From
// 22.21 on Node can do that itself, and NODE_USE_ENV_PROXY tells it to.
"use strict";

// npm takes the nearest folder with a node_modules for its project. Ours, through which
// import finds installed packages, would make that the root for every folder outside a project.
if (/\/np[mx](-cli\.js)?$/.test(process.argv[1])) {
  const { promises } = require("fs");
  const { stat, lstat } = promises;
  promises.stat = (path, ...rest) => (path === "/node_modules" ? lstat : stat)(path, ...rest);
}

const original = globalThis.fetch;
const proxy = process.env.HTTPS_PROXY;

// Opens a connection for Node's HTTP client: inside the sandbox for localhost, else by CONNECT.
function connect({ hostname, port, protocol, servername }, done) {
  const host = hostname.replace(/^\[|\]$/g, "");
  const secure = protocol === "https:";
  const target = Number(port) || (secure ? 443 : 80);
  const net = require("net");
  const ready = (socket, event) => {
    const failed = (error) => done(error);
    socket.once("error", failed).once(event, () => done(null, socket.off("error", failed).setNoDelay(true)));
  };
  if (!secure) {
    return ready(net.connect({ host, port: target, autoSelectFamily: true }), "connect");
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${target}`;
  const { hostname: via, port: viaPort } = new URL(proxy);
  require("http")
    .request({ host: via, port: viaPort, method: "CONNECT", path, headers: { host: path }, agent: false })
    .once("error", done)
    .once("connect", (answer, socket) => {
      if (answer.statusCode !== 200) {
        socket.destroy();
        return done(new Error(`the proxy answered ${answer.statusCode} ${answer.statusMessage} for ${path}`));
      }
      const name = net.isIP(host) ? undefined : servername || host;
      ready(require("tls").connect({ socket, host, servername: name, ALPNProtocols: ["http/1.1"] }), "secureConnect");
    })
    .end();
}

if (original && proxy && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  let dispatcher;
  globalThis.fetch = function fetch(input, init) {
    new Headers(); // loads the client, which is slow enough to leave until now
    const standard = globalThis[Symbol.for("undici.globalDispatcher.1")];
    if (init?.dispatcher || standard?.constructor.name !== "Agent") {
      return original(input, init); // the program has chosen its own way
    }
    dispatcher ??= new standard.constructor({ connect });
    return original(input, { ...init, dispatcher });
  };
}
