// @ts-check
// Runs steps (docs/scorecard.md).
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const timers = require("node:timers/promises");

const { DIR, PEER } = process.env;

/** @returns {boolean} */
function isInTrouble() {
  return fs.existsSync(`${DIR}/trouble`);
}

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

/** @param {number} ms */
function spin(ms) {
  for (const end = Date.now() + ms; Date.now() < end; );
}

/**
 * @param {number} mib
 * @returns {object[]} Small objects, of about that size in all.
 */
function objects(mib) {
  return Array.from({ length: mib * 64 }, () => Array.from({ length: 340 }, (_, id) => ({ id, next: null })));
}

/** @type {object[]} */
const kept = [];

/** @param {number} mib How much stays on the heap for good, as a cache does. */
function keep(mib) {
  kept.push(objects(mib));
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
    else if (name === "churn") objects(number);
    else if (name === "spin") spin(number);
    else if (name === "then") {
      if (!isInTrouble()) break;
    } else if (name === "sleep") await timers.setTimeout(number);
    else if (name === "call") await call();
    else if (name === "status") status = number;
    else throw new Error(`unknown step ${step}`);
  }
  return status;
}

module.exports = { isInTrouble, keep, run };
