import fs from "node:fs";

/** Everything in a folder that an undo should bring back: names, kinds, modes, content and link targets. */
export function treeOf(folder, { skip = /^$/ } = {}, prefix = "") {
  return Object.fromEntries(
    fs.readdirSync(folder, "latin1").flatMap((name) => {
      const [key, file] = [prefix + name, Buffer.concat([Buffer.from(folder), Buffer.from(`/${name}`, "latin1")])];
      if (skip.test(key)) return [];
      const stat = fs.lstatSync(file);
      const mode = (stat.mode & 0o7777).toString(8);
      if (stat.isSymbolicLink()) return [[key, `link to ${fs.readlinkSync(file)}`]];
      if (!stat.isDirectory()) return [[key, `${mode} ${fs.readFileSync(file, "latin1")}`]];
      return [[key, `${mode} folder`], ...Object.entries(treeOf(file, { skip }, `${key}/`))];
    }),
  );
}

export const workTree = (folder) => treeOf(folder, { skip: /^\.git$/ });

export const idOf = (result) => result.verdict.id;
