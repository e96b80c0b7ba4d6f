// Draws the mesh as this node sees it: itself on the left, and a column for each hop.

import { find, svg, tone, update } from "./dom.js";
import { clock, counted } from "./format.js";

/** @typedef {{peer: Peer, children: Branch[], depth: number, row: number}} Branch */

// Past this many rows there is no room for names, and a node's tooltip has to do.
const mostLabelled = 6;

// These are about the widths of a letter in a name and in a caption, in pixels.
const nameLetter = 7.5;
const captionLetter = 6;

/** @type {(self: Peer, peers: Peer[]) => void} */
export function drawMesh(self, peers) {
  const canvas = find("#mesh");
  const { width, height } = canvas.getBoundingClientRect();
  /** @type {Branch[]} */
  const branches = [self, ...peers].map((peer) => ({ peer, children: [], depth: 0, row: 0 }));
  const [root] = branches;
  const byName = new Map(branches.map((branch) => [branch.peer.name, branch]));
  for (const branch of branches.slice(1)) {
    const parent = byName.get(hopBefore(branch.peer));
    // What is remembered of nodes that are down may form a loop.
    (parent && !holds(branch, parent) ? parent : root).children.push(branch);
  }

  const rows = place(root, 0, 0);
  const columns = Math.max(...branches.map((branch) => branch.depth)) + 1;
  const labelled = rows <= mostLabelled;
  const room = width / columns;
  /** @type {(branch: Branch) => {x: number, y: number}} */
  const at = ({ depth, row }) => ({ x: (depth + 0.5) * width / columns, y: (row + 0.5) * height / rows - (labelled ? 12 : 0) });

  const lines = branches.flatMap((from) => from.children.map((to) =>
    svg("line", { class: lineClass(to.peer), "data-key": `${from.peer.name}>${to.peer.name}`, x1: at(from).x, y1: at(from).y, x2: at(to).x, y2: at(to).y })));
  const nodes = branches.map((branch) => {
    const { x, y } = at(branch);
    const { name, state } = branch.peer;
    const radius = branch === root ? 16 : Math.max(2, Math.min(11, height / rows / 5));
    const words = caption(branch.peer);
    const shortWords = words.length * captionLetter <= room ? words : words.split(/ since |, /)[0];
    const labels = labelled || branch === root
      ? [svg("text", { class: "name", x, y: y + radius + 15 }, shortened(name, room / nameLetter)), svg("text", { x, y: y + radius + 28 }, shortWords)]
      : [];
    return svg("g", { class: branch === root ? "first" : tone(state) }, svg("title", {}, `${name}: ${words}`), svg("circle", { cx: x, cy: y, r: radius }), ...labels);
  });
  update(canvas, ...lines, ...nodes);
}

/** Leaves out the middle, since the names of similar hosts can differ at either end. @type {(name: string, letters: number) => string} */
function shortened(name, letters) {
  const half = Math.max(1, Math.floor((letters - 1) / 2));
  return name.length <= letters ? name : `${name.slice(0, half)}…${name.slice(-half)}`;
}

/** A private link runs through its relay, and a node that has gone stays behind its own. @type {(peer: Peer) => string} */
const hopBefore = (peer) => peer.via ?? peer.route?.at(-2) ?? "";

/** @type {(branch: Branch, other: Branch) => boolean} */
const holds = (branch, other) => branch === other || branch.children.some((child) => holds(child, other));

/** @type {(peer: Peer) => string} */
const lineClass = (peer) => (peer.private ? `${tone(peer.state)} private` : tone(peer.state));

/** @type {(peer: Peer) => string} */
function caption(peer) {
  if (tone(peer.state) === "bad" || peer.state === "waiting") return peer.since ? `${peer.state} since ${clock(peer.since)}` : peer.state;
  return counted(peer.tools, "tool") + (peer.private ? ", private" : "");
}

/**
 * Gives each leaf a row from firstRow on, and centres a branch on its leaves.
 * @type {(branch: Branch, depth: number, firstRow: number) => number} the next free row
 */
function place(branch, depth, firstRow) {
  const next = Math.max(branch.children.reduce((row, child) => place(child, depth + 1, row), firstRow), firstRow + 1);
  Object.assign(branch, { depth, row: (firstRow + next - 1) / 2 });
  return next;
}
