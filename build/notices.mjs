// The licences of the packages whose code is in the bundles.
import fs from "node:fs";
import path from "node:path";

const RULE = "=".repeat(80);

function noticeOf(folder) {
  const read = (file) => fs.readFileSync(path.join(folder, file), "utf8").trim();
  const { name, version, license, author } = JSON.parse(read("package.json"));
  const files = fs.readdirSync(folder).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file));
  if (files.length === 0 && !license) throw new Error(`${name} is bundled, but states no licence.`);
  const declared = `It ships no licence file. Its package.json says ${license}, by ${author?.name ?? author ?? "its authors"}.`;
  const texts = files.length > 0 ? files.sort().map(read) : [declared];
  return [`${RULE}\n${name} ${version}${license ? ` (${license})` : ""}\n${RULE}`, ...texts].join("\n\n");
}

/** `metafiles` are esbuild's, with paths from `root`. A package that was shaken out whole is left out. */
export function notices(root, metafiles) {
  const folders = metafiles
    .flatMap(({ outputs }) => Object.values(outputs))
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([file]) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []);
  const all = [...new Set(folders)].map((folder) => noticeOf(path.resolve(root, folder)));
  const head = "postern.mjs and library.mjs hold code from these packages, each under its own licence.";
  return `${[head, ...new Set(all.sort())].join("\n\n")}\n`;
}
