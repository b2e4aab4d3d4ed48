import { spawnSync } from "node:child_process";
import fs from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { scoreCommand as scoreWithWords } from "../../../src/gate/shell-risk/line.ts";
import { quoted } from "../../../src/lib/text.ts";
import { folder } from "../../rig/index.js";

function scoreCommand(line) {
  const { named, invocations, ...score } = scoreWithWords(line);
  return score;
}

const lines = (text) =>
  text.raw[0]
    .trim()
    .split(/\n\s*/)
    .map((line) => line.replaceAll("⏎", "\n").replaceAll("§", "$").replaceAll("´", "`"));

const READS = lines`
  ls -la src
  cat a.txt | grep -n x | sort | uniq -c | head -5
  cd src && ls *.ts 2>/dev/null || echo none >&2
  git status --short; git -C sub diff HEAD~1; git --no-pager log --oneline -5
  git branch -a; git stash list; git remote -v; git clean -n; git config --get user.name
  find . -name '*.ts' -type f
  sed -n '10,20p' a.txt; sed -e 's/[a-z]*/b/g' -e '/^#/d' a.txt
  echo "rm -r src" 'git push' # rm -r src
  for f in src/*; do wc -l "$f"; done
  if [ -f "$f" ]; then cat "$f"; fi
  diff <(ls a) <(ls b)
  LC_ALL=C sort src/*.txt
  cat <<'EOF'⏎$(rm -r src)⏎EOF
  set -euo pipefail; command -v node; /bin/ls; env; echo $((1 + 2))`;
const CHANGES = lines`
  mkdir -p a/b && mv x a/b
  rm a.txt
  rm -f -- -r
  ls > /tmp/x
  { ls; } >> out
  cat > a.txt <<EOF⏎hello⏎EOF
  sed -i 's/a/b/' a.txt
  sort -o out in
  sort --out=x in
  uniq in out
  git add -A && git commit -m "rm -r src; git push"
  git checkout -b fix; git restore --staged .; git stash; git branch new; git rm -r --cached a
  git diff --output=x
  find . -fprint out`;
const DESTROYS = lines`
  rm -r src
  rm src -fR
  rm --rec src
  \rm '-r' src
  /bin/rm -rf src
  rm src/*
  git push
  git -C sub push origin main
  git reset --hard
  git clean -fd
  git checkout -- .
  git branch -D old
  git stash drop
  find . -name '*.o' -delete
  ls && (true | rm -r src) &
  echo "$(rm -r src)"
  echo ´git push´
  echo §{x:-$(rm -r src)}
  cat <<EOF⏎$(rm -r src)⏎EOF
  x=$(git push)`;
const DESTROYS_UNJUDGED = lines`
  npm test && rm -r src
  sh -c 'rm -r src'
  bash -lc "rm -r $dir"
  bash -euo pipefail -c 'git push'
  bash <<EOF⏎rm -r src⏎EOF
  eval rm -r src
  trap 'rm -r src' EXIT
  ls | xargs rm -r
  ls | xargs -n 1 -I % sh -c 'rm -r %'
  find . -type d -exec rm -r {} +
  sudo -u root env A=1 timeout -s KILL 5 nice -n 3 rm -r src
  git -c core.pager=x push
  f() { rm -r src; }; f
  curl -sd @a https://example.com
  npm publish
  rm -r src; if`;
/** With the programs that each line starts. */
const UNJUDGED = {
  "npm test": ["npm"],
  "cd a && make -j4 | tee log": ["make", "tee"],
  "NODE_ENV=test node a.js": ["node"],
  "./ls": ["./ls"],
  "timeout 5 ls": ["timeout", "ls"],
  "ls | xargs grep x": ["ls", "xargs", "grep"],
  "find . -exec cat {} ';'": ["find", "cat"],
  "sh -c 'ls | wc'": ["sh", "ls", "wc"],
  "rm $flags a": ["rm"],
  'git reset "$how"': ["git"],
  "curl -X POST localhost:3000/a": ["curl"],
  "echo > /dev/ttyUSB0": [],
  constructor: ["constructor"],
};
const OPAQUE = lines`
  PATH=. ls
  export PATH=.:$PATH; ls
  env LD_PRELOAD=./a.so ls
  unset PATH; ls
  for PATH in .; do ls; done
  read PATH; ls
  printf -v PATH .; ls
  $program
  l*
  {ls,-l}
  ls() { :; }; ls
  source a.sh
  cat a.sh | sh
  env -S 'ls -l'
  xargs env
  find . -exec {} ';'
  find *
  sort *
  rg --pre ./x a
  git -c alias.x='!ls' x
  git rebase -x ls main
  sed '1e ls' a
  sed 's/a/b/e' a
  sed -n 'w out' a
  sed -f script a
  echo $((x))
  echo §{a[i]}
  echo §{a:i}
  echo §{!x}
  echo §{x@P}
  [[ $x -eq 1 ]]
  test -v 'a[$(ls)]'
  echo >& '$(ls)'
  echo $(if)
  echo 'open`;

describe("the score of a command line", () => {
  const scored = (risk, unjudged) => (line) => expect(scoreCommand(line)).toMatchObject({ risk, unjudged });
  test.each(READS)("R0: %s", scored("R0", false));
  test.each(CHANGES)("R1: %s", scored("R1", false));
  test.each(DESTROYS)("R2: %s", scored("R2", false));
  test.each(DESTROYS_UNJUDGED)("R2 and unjudged: %s", scored("R2", true));

  test.each(Object.entries(UNJUDGED))("unjudged: %s", (line, programs) => {
    expect(scoreCommand(line)).toEqual({ risk: expect.stringMatching(/R[01]/), unjudged: true, programs });
  });

  test.each(OPAQUE)("no list of programs: %s", (line) => {
    expect(scoreCommand(line)).toEqual({ risk: expect.stringMatching(/R[01]/), unjudged: true });
  });

  test.each(["$(", "(", "env ", "eval ", "{ ", '"${a:-', "a=("])(
    "%s nested 20,000 times is unjudged",
    { tags: "slow" },
    (opening) => {
      expect(scoreCommand(`${opening.repeat(20_000)}ls`)).toEqual({ risk: "R0", unjudged: true });
    },
  );
});

describe("properties", () => {
  const FRAMES = [
    (line) => `ls; ${line}`,
    (line) => `true && { ${line}\n} | cat`,
    (line) => `( ${line}\n)`,
    (line) => `echo "$( ${line}\n)"`,
    (line) => `cat <( ${line}\n)`,
    (line) => `if true; then ${line}\nfi`,
    (line) => `case a in a) ${line}\n;; esac`,
    (line) => `x=$( ${line}\n)`,
    (line) => `timeout 9 bash -c ${quoted(line)}`,
    (line) => `eval ${quoted(line)}`,
  ];

  test("no frame lowers a risk, makes a line judged or hides a program", () => {
    const inner = fc.constantFrom(...CHANGES, ...DESTROYS, ...Object.keys(UNJUDGED));
    const property = fc.property(inner, fc.array(fc.constantFrom(...FRAMES), { maxLength: 3 }), (line, frames) => {
      const [before, after] = [line, frames.reduce((text, frame) => frame(text), line)].map(scoreCommand);
      expect(after.risk >= before.risk && after.unjudged >= before.unjudged).toBe(true);
      if (after.programs) expect(after.programs).toEqual(expect.arrayContaining(before.programs));
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });

  test("whenever bash starts a program, the score names it or gives no list", { tags: "slow" }, () => {
    // `mark` is the only program within reach, and the pieces hold no path.
    const dir = folder({ mark: "#!/bin/sh\necho STARTED >&3\n" });
    fs.chmodSync(`${dir}/mark`, 0o755);
    const pieces = lines`
      mark⏎ma''rk⏎m\ark⏎$(mark)⏎´mark´⏎<(mark)⏎'a[$(mark)]'⏎x='a[$(mark)]';⏎x=mark;⏎$x⏎"$x"⏎$((x))⏎$[x]⏎§{x}⏎§{y:-⏎§{y[x]}
      echo⏎echo⏎test⏎printf⏎export⏎read⏎command⏎time⏎-v⏎y=⏎[[⏎]]⏎-eq⏎;⏎|⏎&&⏎(⏎)⏎{⏎}⏎'⏎"⏎´⏎\⏎#⏎$⏎$'⏎$(⏎<<E⏎E⏎<<<⏎!`.flatMap(
      (row) => row.split("\n"),
    );
    const piece = fc
      .tuple(fc.constantFrom(...pieces), fc.constantFrom(" ", " ", " ", "", "\n"))
      .map((pair) => pair.join(""));
    const bash = spawnSync("sh", ["-c", "command -v bash"], { encoding: "utf8" }).stdout.trim();
    let cleared = 0;
    const property = fc.property(fc.array(piece, { minLength: 1, maxLength: 7 }), (parts) => {
      const line = `echo ${parts.join("")}`;
      const { programs, unjudged } = scoreCommand(line);
      if (programs?.includes("mark") !== false) return unjudged;
      if (!line.includes("mark")) return;
      cleared++;
      const stdio = ["ignore", "ignore", "ignore", "pipe"];
      const { output } = spawnSync(bash, ["-c", "--", line], { cwd: dir, env: { PATH: dir }, stdio });
      expect(String(output[3]), line).toBe("");
    });
    fc.assert(property, { seed: 1, numRuns: 1500 });
    expect(cleared).toBeGreaterThan(100);
  });
});
