// The built-in rules: which files hold credentials, by their names or by their content.

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"), "is");

/** Files that are there to hold a credential. */
const SECRET_NAME = anyOf(
  /^\.env([._-].*)?$|\.env$|^\.flaskenv$|^\.dev\.vars$|^env\.(local|prod(uction)?|secrets?)$/,
  /^id[_-](rsa|dsa|ecdsa|ed25519|xmss)|(?<!(test|bench|demo).*)[_-](rsa|dsa|ecdsa|ed25519)$/,
  /^ssh_host_.*_key$|^dropbear_.*_key$|^id_dropbear$/,
  /\.(key|p8|p12|pfx|pkcs12|ppk|jks|jceks|keystore|keytab|kdbx?|keyring|keychain(-db)?|psk|secrets?|token|creds)$/,
  /(key|private).*\.(pem|der)$|^(private_?key|secret_?key|secring\.gpg|hs_ed25519_secret_key|tailscaled\.state)$/,
  /^[._](netrc|authinfo)$|^\.(git-credentials|pgpass|htpasswd|htdigest|mylogin\.cnf|s3cfg|boto|passwd-s3fs)$/,
  /^\.(vault-token|vault[_-]pass(word)?(\.txt)?|dockercfg|smbcredentials|fetchmailrc|erlang\.cookie|Xauthority)$/,
  /^\.?credentials(\.(json|ya?ml|toml|ini|csv|txt|db|tfrc\.json))?$|^(htpasswd|pgpass\.conf|rclone\.conf)$/,
  /^\.?secrets?\.(json|ya?ml|toml|ini|txt|tfvars|properties)$|^client_secrets?.*\.json$|_credentials\.json$/,
  /^service[_-]?account.*\.json$|-firebase-adminsdk-.*\.json$|\.tfstate$|^kubeconfig(\.ya?ml)?$|\.kubeconfig$/,
  /^wpa_supplicant.*\.conf$|^(chap|pap)-secrets$|^wp-config\.php$|^(logins\.json|key[34]\.db|Login Data)$/,
  /^\.(bash|zsh|sh|python|mysql|psql|node_repl|sqlite|rediscli)_history$/,
);

/** The same, where it takes the folder to tell. */
const SECRET_PATH = anyOf(
  /\/\.ssh\/(?!(.*\/)?(known_hosts|authorized_keys|config)[^/]*$)[^/]/,
  /\/(\.gnupg|\.password-store|\.secrets|\.azure|\.oci|\.config\/(gcloud|sops)|\.local\/share\/keyrings)\/[^/]/,
  /\/\.aws\/(sso|cli)\/cache\/[^/]|\/(ssl|tls)\/private\/[^/]|\/system-connections\/[^/]|\/var\/lib\/iwd\/[^/]/,
  /\/(\.kube\/config|\.docker\/config\.json|gh\/hosts\.yml|containers\/auth\.json|\.codex\/auth\.json)$/,
  /\/(mosquitto\/(passwd|pwfile)|wireguard\/[^/]+\.conf|\.vnc\/passwd|\.subversion\/auth\/.+)$|^\/etc\/g?shadow-?$/,
);

/** Settings that hold a credential on some machines and none on others. */
const SETTINGS_NAME = anyOf(
  /^\.?(npmrc|yarnrc(\.yml)?|pypirc|gemrc|condarc|envrc|curlrc|wgetrc|terraformrc|msmtprc|my\.cnf|bunfig\.toml)$/,
  /^\.(gitconfig|Renviron|gitmodules|hgrc|sentryclirc|databrickscfg|pg_service\.conf|mcp\.json|claude\.json)$/,
  /^(pip\.(conf|ini)|settings\.xml|(gradle|local|keystore|key)\.properties|nuget\.config|debian\.cnf)$/,
  /^(wg[^.]*|hostapd[^.]*|auth|admin)\.conf$|\.(ovpn|nmconnection|tfvars|netdev|publishsettings)$|^k3s\.yaml$/,
  /^(auth|tokens?|mcp|sftp|settings\.local|local\.settings|claude_desktop_config)\.json$|^database\.yml$/,
  /(^|[._-])(secrets?|credentials?|passwords?|api_?keys?|access_?keys?)\.(conf|cfg|ini|txt|csv|toml)$/,
);
const SETTINGS_PATH = /\/(\.aws|\.bundle|\.cargo|\.m2|netplan)\/[^/]+$/s;

/** Source files in which microcontroller projects keep a Wi-Fi password or a token. Only a quoted value counts. */
const SOURCE_NAME = /^(arduino_|wifi_)?(secrets?|credentials)\.(h|py|js|php|sh)$/i;
/** `locales/en/credentials.json` and a Helm chart's `templates/secrets.yaml` only speak of credentials. */
const ONLY_NAMED_SO = /\/(locales?|i18n|lang|translations|templates)\/(.*\/)?(secrets?|credentials)\.(json|ya?ml)$/s;

/** Files that may be a private key, or hold one. Their other content does not count. */
const KEY_NAME = anyOf(
  /\.(pem|crt|cer|asc|priv|private|pk|rsa)$/,
  /(key|account|credential|secret|gcp|google|firebase|^sa\b|-[0-9a-f]{12}\.).*(json|txt)$/,
  // ssh-keygen takes any name. Makefile, LICENSE and the like begin with a capital.
  /^[^.]+$/,
);
const NEVER_A_KEY = /^([A-Z]+|[A-Z][a-z]+file|Kconfig|Kbuild|[0-9a-f]{30,})$/;

const GIT_CONFIG = /\/[^/]*\.git\/((modules|worktrees)\/.+\/)?config(\.worktree)?$/s;

const EXAMPLE_NAME = /(^|[._#-])(example|sample|template|dist|defaults)([._~#-]|$)|public|pubkey|\.pub$|\.d\.ts$/i;
/** Other people's code, test data, and git's own files, among which a branch can have any name. */
const PASSED_OVER =
  /\/(node_modules|site-packages|dist-packages|vendor|\.venv|fixtures|__fixtures__|testdata|\.git\/[^/]+)\//;

export const isExample = (path: string): boolean => EXAMPLE_NAME.test(nameIn(path));

const nameIn = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

/** Files that are judged by their content: settings, source code, or what may be a private key. */
export type ContentKind = "settings" | "source" | "key";

/** Whether a file holds a credential by its name, or how to tell from its content. `top` gives its granted folder. */
export function credentialKind(path: string, top?: (path: string) => string): "secret" | ContentKind | undefined {
  if (isGitConfig(path)) return "settings";
  // A project that itself lies under some `vendor` folder is not a dependency.
  if (PASSED_OVER.test(path) && PASSED_OVER.test(path.slice(top?.(path).length))) return undefined;
  const name = nameIn(path);
  if (EXAMPLE_NAME.test(name)) return undefined;
  if (SOURCE_NAME.test(name) || ONLY_NAMED_SO.test(path)) return SOURCE_NAME.test(name) ? "source" : "key";
  if (SECRET_NAME.test(name) || SECRET_PATH.test(path)) return "secret";
  if (SETTINGS_NAME.test(name) || SETTINGS_PATH.test(path)) return "settings";
  return KEY_NAME.test(name) && !NEVER_A_KEY.test(name) ? "key" : undefined;
}

export const isGitConfig = (path: string): boolean => path.includes("config") && GIT_CONFIG.test(path);

/** How much of a file is searched. A file with no extension is seldom a key, and no key is larger than this. */
export const searchedBytes = (path: string): number =>
  nameIn(path).includes(".") || isGitConfig(path) ? 65_536 : 16_384;

/** A header that is followed by a key's own text, so that a program which merely names the header does not count. */
const PRIVATE_KEY =
  /-BEGIN [A-Z\d ]{0,30}(PRIVATE KEY|Static key V1)[A-Z ]{0,10}-{4,5}(\s|\\[rn])+[\w+/]{3}|^PuTTY-User-Key-File|AGE-SECRET-KEY-1/;

/** A password, or a token in place of the user's name. */
const URL_CREDENTIAL = /(?<=:\/\/)(?:[^\s/:@]{0,200}:(?!\$)[^\s/@]{1,2000}|[\w-]{20,2000})@/g;

/** A setting with such a name, whose value is neither a reference to a variable nor a switch. */
const CREDENTIAL_SETTING =
  /(token|secret|pass(word|wd|phrase)?|pwd|psk|(?<![a-z])auth|ident|authorization|(api|access|private|secret|preshared)[_-]?key|key-data|_key)["']?(?:[ \t]{0,9}[:=>][ \t]{0,9}["']?|[ \t]{1,9}(?:value=)?")(?!(true|false|null|none|env|basic$|os\.|process\.|ENV)\b)[^\s"'$<{[(%,;][^\s"']{2}/im;

/** Other ways in which such files spell a credential: netrc and msmtp, curl, Bundler, and GitHub's tokens anywhere. */
const CREDENTIAL_LINE =
  /^[ \t]{0,9}(password[ \t]+[^\s=]|(-u|user)[ =]+"?\S+:\S|BUNDLE_\w+: "?[^\s:]+:[^\s/])|\bgh[pousr]_\w{20}/im;

const QUOTED_CREDENTIAL =
  /(token|secret|pass(word)?|pwd|psk|key)\w{0,30}["']?[ \t]{0,40}[:= ][ \t]{0,40}["'][^\s"'$<{%]{4}/i;

export function holdsCredential(kind: ContentKind, content: Buffer): boolean {
  // UTF-16 is ASCII with a NUL after each letter.
  const text = content.toString("latin1").replace(/\0+/g, "");
  if (PRIVATE_KEY.test(text)) return true;
  if (kind === "key") return false;
  if (urlCredentials(text).length > 0) return true;
  return kind === "source" ? QUOTED_CREDENTIAL.test(text) : CREDENTIAL_SETTING.test(text) || CREDENTIAL_LINE.test(text);
}

export const urlCredentials = (text: string): string[] => text.match(URL_CREDENTIAL) ?? [];

/** A git config with the same remotes and branches, and none of its credentials. */
export const withoutCredentials = (config: Buffer): Buffer =>
  Buffer.from(
    config
      .toString("latin1")
      .replace(URL_CREDENTIAL, "")
      .split("\n")
      .filter(
        (line) => /^\s*\[[^\]]*\]\s*$/.test(line) || !(CREDENTIAL_SETTING.test(line) || CREDENTIAL_LINE.test(line)),
      )
      .join("\n"),
    "latin1",
  );

/** How editors, file managers, package managers and people name a copy. Each gives the original's name as $1$2. */
const BACKUPS = [
  /^(.+?)(?:\.~\d+)?~()$/s,
  /^(?:#|\.#|\.~lock\.|~\$)(.+?)#?()$/s,
  /^\.?(.+)\.(?:sw[a-px]|un~|kate-swp)()$/s,
  /^(\..+)\.sw[a-px]()$/s,
  /^(.+)(?:[._-](?:bak|bk|bkp|backup|old|orig|save|new|te?mp|rej|copy|crswap|(?:dpkg|ucf)-\w+|rpm\w+|pac(?:new|save))\d*|___jb_\w+)()$/is,
  /^(.+?)[._-]\d[\d_:T-]*()$/s,
  /^(.+?)(?:\.tar)?\.(?:gz|xz|bz2|zst|zip|tgz|tar)()$/s,
  /^(.+?)(?: (?:- )?copy(?: \(?\d+\)?)?| ?\(\d+\)|[._-](?:bak|backup|old|orig))(\.\w+)?$/is,
];

/** A path without the endings by which the folders in it may be backups, as in `customers.bak/q3.csv`. */
export const inOriginalFolders = (path: string): string =>
  path.replace(/(?:[._-](?:bak|backup|old|orig)\d*|~| (?:- )?copy)(?=\/)/g, "");

/** The paths of which this one may be a backup. */
export function originalsOf(path: string, depth = 2): string[] {
  const name = nameIn(path);
  const folder = path.slice(0, -name.length);
  const originals = BACKUPS.filter((pattern) => pattern.test(name)).map(
    (pattern) => folder + name.replace(pattern, "$1$2"),
  );
  return depth > 1 ? originals.flatMap((original) => [original, ...originalsOf(original, depth - 1)]) : originals;
}
