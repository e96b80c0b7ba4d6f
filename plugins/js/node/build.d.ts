// What the bundler defines. See node.go.

/** The guest's path of the file that the bundle starts at. */
declare const MESHLITE_ENTRY: string;

/** The guest's path and the text of that file's package.json, if it has one. */
declare const MESHLITE_MANIFESTS: Readonly<Record<string, string>>;
