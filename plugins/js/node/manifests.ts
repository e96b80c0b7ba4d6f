/** The only files that come with a bundle: the text of each package.json that it may read, by the guest's path. */
export const manifests = new Map(Object.entries(MESHLITE_MANIFESTS));

/** The bundler calls this for a dependency that reads its own. */
export function addManifests(more: Readonly<Record<string, string>>): void {
  for (const [path, text] of Object.entries(more)) {
    manifests.set(path, text);
  }
}
