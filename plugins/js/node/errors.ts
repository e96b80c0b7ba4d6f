/** Returns an error with the code by which Node's callers tell it from others. */
export function withCode<Type extends Error>(code: string, error: Type): Type {
  return Object.assign(error, { code });
}

export function invalidArgument(name: string, expected: string, value: unknown): TypeError {
  const received = value === null || value === undefined ? value : `type ${typeof value}`;
  const message = `The "${name}" argument must be ${expected}. Received ${received}`;
  return withCode("ERR_INVALID_ARG_TYPE", new TypeError(message));
}

export function outOfRange(name: string, value: unknown): RangeError {
  return withCode("ERR_OUT_OF_RANGE", new RangeError(`The value of "${name}" is out of range. Received ${value}`));
}
