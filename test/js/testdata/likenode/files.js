import fs, { constants, promises } from "node:fs";
import { access, appendFile, copyFile, lstat, mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from "fs/promises";
import { pathToFileURL } from "node:url";
import { show } from "./show.js";

// The folder starts with the file "real/file", and the link "link" to "real".
const root = process.env.FOLDER;
const at = (name) => `${root}/${name}`;
const large = "é0123456789".repeat(60000);

await show(
  "files codes",
  async () => [await writeFile(at("a"), "é"), await appendFile(at("a"), Uint8Array.of(33)), await readFile(at("a"))],
  () => promises.readFile(pathToFileURL(at("a")), { encoding: "base64" }),
  async () => [await writeFile(at("large"), large), await copyFile(at("large"), at("copy")), (await readFile(at("copy"), "utf8")) === large],
  async () => [await copyFile(at("a"), at("copy")), await copyFile(at("copy"), at("copy")), await readFile(at("copy"), "utf8")],
  () => copyFile(at("a"), at("copy"), constants.COPYFILE_EXCL),
  () => readFile(at("missing")).catch((error) => [error.message.replace(root, ""), error.syscall, error.path === at("missing")]),
  () => readFile(root),
  () => readFile(at("a/b")),
  () => readFile(""),
  () => readFile({}),
  () => writeFile(at("a"), "x", { flag: "wx" }),
  () => writeFile(at("a"), 1),
  () => writeFile(at("no/a"), ""),
  async () => [(await mkdir(at("d/e/f"), { recursive: true })).replace(root, ""), await mkdir(root, { recursive: true })],
  () => mkdir(at("d")),
  () => mkdir(at("a"), { recursive: true }),
  () => rename(at("copy"), at("d/e/moved")),
  async () => [await readdir(root), (await readdir(at("d"), { recursive: true })).sort()],
  async () => (await readdir(root, { withFileTypes: true })).map((entry) => [entry.name, entry.isFile(), entry.isDirectory(), entry.isSymbolicLink()]),
  () => readdir(at("a")),
  async () => [(await stat(at("link"))).isDirectory(), (await lstat(at("link"))).isSymbolicLink(), await promises.readlink(at("link"))],
  async () => (await promises.realpath(at("link/file"))).slice(-10),
  async () => [await promises.utimes(at("a"), 1, new Date(2000)), (await stat(at("a"))).mtime, (await stat(at("a"))).size],
  () => access(at("a"), constants.R_OK | constants.W_OK),
  () => access(at("missing")),
  async () => {
    const file = await open(at("handle"), "w+");
    const buffer = Buffer.alloc(4);
    await file.write("hello");
    await file.write(Buffer.from("abc"), 1, 2, 0);
    await file.truncate(4);
    await file.sync();
    const results = [(await file.read(buffer, 1, 3, 2)).bytesRead, buffer, (await file.stat()).size];
    await file.close();
    return results;
  },
  async () => {
    async function* later() {
      yield "2a";
      yield Uint8Array.of(33);
    }
    await writeFile(at("parts"), ["é", Buffer.from("b")]);
    await appendFile(at("parts"), later(), "hex");
    const file = await open(at("parts"), "a");
    await file.writeFile(new Set(["c", "d"]));
    await file.close();
    return readFile(at("parts"), "utf8");
  },
  () => writeFile(at("parts"), [1]),
  () => writeFile(at("parts"), null),
  () => fs.writeFileSync(at("parts"), ["a"]),
  () => promises.rmdir(at("d")),
  () => promises.unlink(at("missing")),
  () => rm(at("d")).catch((error) => error.code),
  async () => [await rm(at("d"), { recursive: true }), await rm(at("d"), { force: true }), await rm(at("link"), { recursive: true })],
  () => [fs.existsSync(at("d")), fs.readFileSync(at("real/file"), "utf8"), fs.statSync(at("d"), { throwIfNoEntry: false })],
  async () => {
    const folder = await promises.mkdtemp(at("many"));
    for (let number = 0; number < 300; number++) {
      await writeFile(`${folder}/${number}`, "");
    }
    return [folder.length - root.length, (await readdir(folder)).length];
  },
);
