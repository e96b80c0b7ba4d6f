// The programs in this folder must print the same in the sandbox as under Node.

function spell(_, value) {
  if (value === undefined || typeof value === "bigint" || Number.isNaN(value)) {
    return `(${value})`;
  }
  return value instanceof Uint8Array ? `bytes ${[...value]}` : value;
}

/** Prints what each function returns, or the kind of error that it throws. */
export async function show(title, ...cases) {
  for (const [index, run] of cases.entries()) {
    try {
      console.log(`${title} #${index}: ${JSON.stringify(await run(), spell)}`);
    } catch (error) {
      console.log(`${title} #${index}: throws ${error.name}${title.endsWith("codes") ? ` ${error.code}` : ""}`);
    }
  }
}

/** Returns a seeded function that joins up to `most` of the pieces. */
export function mixer(pieces, most) {
  let state = 1;
  const next = (below) => {
    state = (state * 48271) % 2147483647;
    return state % below;
  };
  return () => Array.from({ length: next(most + 1) }, () => pieces[next(pieces.length)]);
}
