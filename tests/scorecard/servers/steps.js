// @ts-check
// Runs steps (docs/scorecard.md).
"use strict";

const http = require("node:http");
const timers = require("node:timers/promises");

const { PEER } = process.env;

/** @returns {number} */
function cpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

/** @param {number} ms CPU time to use, however long that takes. */
function compute(ms) {
  const end = cpuMs() + ms;
  while (cpuMs() < end) {
    JSON.parse(JSON.stringify(Array.from({ length: 500 }, Math.random)));
  }
}

/** @returns {Promise<void>} */
function call() {
  return new Promise((resolve, reject) => {
    http
      .get(`http://${PEER}/work`, (response) => response.resume().on("end", resolve))
      .on("error", reject);
  });
}

/**
 * @param {string} steps
 * @returns {Promise<number>} The status to reply with.
 */
async function run(steps) {
  let status = 200;
  for (const step of steps.split(" ").filter(Boolean)) {
    const [name, text] = step.split(":");
    const number = Number(text);
    if (name === "cpu") compute(number);
    else if (name === "sleep") await timers.setTimeout(number);
    else if (name === "call") await call();
    else if (name === "status") status = number;
    else throw new Error(`unknown step ${step}`);
  }
  return status;
}

module.exports = { run };
