// @ts-check
// A Node server that runs the steps in its environment (docs/scorecard.md).
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const { isInTrouble, run } = require("./steps.js");

const { HEALTH = "", WORK = "", JOB = "", STARTUP = "", PEM, PORT } = process.env;

/** @type {http.RequestListener} */
async function handle(request, reply) {
  if (request.url !== "/ping") {
    reply.statusCode = await run(request.url === "/work" ? WORK : HEALTH);
  }
  reply.end("ok");
}

/** @returns {Promise<void>} */
async function job() {
  const isOn = isInTrouble();
  if (isOn) await run(JOB);
  setTimeout(job, isOn ? 0 : 200);
}

process.stdin.resume().on("end", () => process.exit());
run(STARTUP).then(() => {
  const pem = PEM && fs.readFileSync(PEM);
  const server = pem
    ? https.createServer({ key: pem, cert: pem }, handle)
    : http.createServer(handle);
  server.listen(Number(PORT), () => console.log("ready"));
  if (JOB) job();
});
