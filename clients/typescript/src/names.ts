// The API's field names are in snake_case, and this client's are in camelCase.

import { InvalidRequestError } from "./errors.js";

/** The fields whose content is the user's, and is passed on unchanged. */
const VERBATIM = new Set(["env", "labels", "peers", "metadata", "results", "data"]);
/** The fields whose keys are the user's names, and whose values are objects of the API. */
const NAMED = new Set(["services", "secrets"]);
const NAME = /^[A-Za-z0-9_@][A-Za-z0-9._@-]{0,127}$/;

export function toApi(value: unknown): unknown {
  return rename(value, (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}

export function fromApi<T>(value: unknown): T {
  return rename(value, camelCase) as T;
}

export function camelCase(key: string): string {
  return key.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

/** Return a name that is safe in a URL's path, or throw. `fetch` would resolve a name such as `..`. */
export function checkName(name: string, what: string): string {
  if (typeof name === "string" && NAME.test(name)) return name;
  const rule = "1 to 128 of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash";
  throw new InvalidRequestError("invalid_name", `${JSON.stringify(name)} is not a ${what}. Use ${rule}.`);
}

function rename(value: unknown, convert: (key: string) => string, keepKeys = false): unknown {
  if (Array.isArray(value)) return value.map((item) => rename(item, convert));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => {
      if (keepKeys) return [key, rename(item, convert)];
      return [convert(key), VERBATIM.has(key) ? item : rename(item, convert, NAMED.has(key))];
    }),
  );
}
