const EventEmitter = require("events");
const { basename } = require("node:path");

function Old() {
  EventEmitter.call(this);
}
Object.setPrototypeOf(Old.prototype, EventEmitter.prototype);

module.exports = [
  new Old().on("x", () => {}).emit("x"),
  basename(__filename),
  __filename === `${__dirname}/legacy.cjs`,
  require.main === module,
  require("./package.json").name,
  global === globalThis,
];
