// The keys of git's config that name no program, no file to include and no credential. Spelled as `git config --list`
// prints them: in lower case, but for a subsection.

/** How a person likes git to behave, and who they are. */
const PREFERENCES = [
  /user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|safecrlf|quotepath|whitespace|abbrev)/,
  /pull\.(rebase|ff)|push\.(default|autosetupremote|followtags)|fetch\.(prune|prunetags)/,
  /merge\.(ff|conflictstyle|renames)|rebase\.(autostash|autosquash|updaterefs)|rerere\.(enabled|autoupdate)/,
  /diff\.(algorithm|renames)|branch\.(autosetupmerge|autosetuprebase|sort)|tag\.sort|advice\.\w+/,
];

/** What git's own commands record in a repository. */
const RECORDS = [
  /core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|worktree)/,
  /core\.(sparsecheckout|sparsecheckoutcone|untrackedcache)|index\.(sparse|version)|gc\.auto|maintenance\.auto/,
  /extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees)|color\.\w+/,
  /remote\..+\.(url|pushurl|fetch|mirror|prune|tagopt|promisor|partialclonefilter)|remote\.pushdefault/,
  /branch\..+\.(remote|pushremote|merge|rebase|description)|lfs\.(repositoryformatversion|.+\.access)/,
  /submodule\.(active|recurse|.+\.(url|active|branch|update|ignore|shallow))/,
];

const whole = (patterns: RegExp[]): RegExp => new RegExp(`^(${patterns.map(({ source }) => source).join("|")})$`);

const PREFERENCE = whole(PREFERENCES);
const HARMLESS = whole([...PREFERENCES, ...RECORDS]);

export const isPreference = (key: string): boolean => PREFERENCE.test(key);

/** Some of these take only certain values: see sandbox/guard/git-config.ts. */
export const isHarmlessKey = (key: string): boolean => HARMLESS.test(key);
