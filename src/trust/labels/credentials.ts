// The built-in rules: which files hold credentials, by their names or by their content.

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"), "is");

/** Files that are there to hold a credential. */
const SECRET_NAME = anyOf(
  /^\.env([._-].*)?$|\.env$|^\.flaskenv$|^\.dev\.vars$/,
  /^id[_-](rsa|dsa|ecdsa|ed25519|xmss)|[_-](rsa|dsa|ecdsa|ed25519)$|^ssh_host_.*_key$|^dropbear_.*_key$|^id_dropbear$/,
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
  /^\.(gitconfig|gitmodules|hgrc|sentryclirc|databrickscfg|pg_service\.conf|mcp\.json|claude\.json)$/,
  /^(pip\.(conf|ini)|settings\.xml|(gradle|local|keystore|key)\.properties|nuget\.config|debian\.cnf)$/,
  /^(wg[^.]*|hostapd[^.]*|auth|admin)\.conf$|\.(ovpn|nmconnection|tfvars|netdev|publishsettings)$|^k3s\.yaml$/,
  /^(auth|tokens?|mcp|sftp|settings\.local|local\.settings|claude_desktop_config)\.json$|^database\.yml$/,
  /(secrets?|credentials?|passwords?|api_?keys?|access_?keys?)\.(h|py|js|php|sh|conf|cfg|ini|xml|txt|csv|toml)$/,
);
const SETTINGS_PATH = /\/(\.aws|\.bundle|\.cargo|\.m2|netplan)\/[^/]+$/s;

/** Files that may be a private key, or hold one. Their other content does not count. */
const KEY_NAME = anyOf(
  /\.(pem|crt|cer|asc|priv|private|pk|rsa)$/,
  /(key|account|credential|secret|gcp|google|firebase|^sa\b|-[0-9a-f]{12}\.).*(json|txt)$/,
  // ssh-keygen takes any name. Makefile, LICENSE and the like begin with a capital.
  /^[^.]+$/,
);
const NEVER_A_KEY = /^([A-Z]+|[A-Z][a-z]+file|Kconfig|Kbuild|[0-9a-f]{30,})$/;

const GIT_CONFIG = /\/[^/]*\.git\/((modules|worktrees)\/.+\/)?config(\.worktree)?$/s;

const EXAMPLE_NAME = /(^|[._#-])(example|sample|template|dist)([._~#-]|$)|public|pubkey|\.pub$/i;
const PASSED_OVER = /\/(node_modules|site-packages|dist-packages|vendor|\.venv|fixtures|__fixtures__|testdata|\.git)\//;

const nameIn = (path: string): string => path.slice(path.lastIndexOf("/") + 1);

/** What a file is by its name: a credential, settings that may hold one, or a file that may hold a private key. */
export type CredentialKind = "secret" | "settings" | "key";

export function credentialKind(path: string): CredentialKind | undefined {
  if (isGitConfig(path)) return "settings";
  if (PASSED_OVER.test(path)) return undefined;
  const name = nameIn(path);
  if (EXAMPLE_NAME.test(name)) return undefined;
  if (SECRET_NAME.test(name) || SECRET_PATH.test(path)) return "secret";
  if (SETTINGS_NAME.test(name) || SETTINGS_PATH.test(path)) return "settings";
  return KEY_NAME.test(name) && !NEVER_A_KEY.test(name) ? "key" : undefined;
}

export const isGitConfig = (path: string): boolean => path.includes("config") && GIT_CONFIG.test(path);

/** How much of a file is searched. A file with no extension is seldom a key, and no key is larger than this. */
export const searchedBytes = (path: string): number =>
  nameIn(path).includes(".") || isGitConfig(path) ? 2 ** 20 : 16_384;

/** A header that is followed by a key's own text, so that a program which merely names the header does not count. */
const PRIVATE_KEY =
  /-BEGIN [A-Z\d ]{0,30}(PRIVATE KEY|Static key V1)[A-Z ]{0,10}-{4,5}(\s|\\[rn])+[\w+/]{3}|^PuTTY-User-Key-File|AGE-SECRET-KEY-1/;

/** A password, or a token in place of the user's name. */
const URL_CREDENTIAL = /(?<=:\/\/)(?:[^\s/:@]{0,200}:[^\s/@$]{1,2000}|[\w-]{20,2000})@/g;

/** A setting with such a name, whose value is neither a reference to a variable nor a switch. */
const CREDENTIAL_SETTING =
  /(token|secret|pass(word|wd|phrase)?|pwd|psk|(?<![a-z])auth|ident|authorization|(api|access|private|secret|preshared)[_-]?key|key-data|_key)["']?(?:[ \t]{0,9}[:=>][ \t]{0,9}["']?|[ \t]{1,9}(?:value=)?")(?!(true|false|null|none|env|basic$|os\.|process\.|ENV)\b)[^\s"'$<{[(%,;][^\s"']{2}/im;

/** Other ways in which such files spell a credential: netrc and msmtp, curl, Bundler, and GitHub's tokens anywhere. */
const CREDENTIAL_LINE =
  /^[ \t]{0,9}(password[ \t]+[^\s=]|(-u|user)[ =]+"?\S+:\S|BUNDLE_\w+: "?[^\s:]+:[^\s/])|\bgh[pousr]_\w{20}/im;

export function holdsCredential(kind: "settings" | "key", content: Buffer): boolean {
  // UTF-16 is ASCII with a NUL after each letter.
  const text = content.toString("latin1").replaceAll("\0", "");
  if (PRIVATE_KEY.test(text)) return true;
  return (
    kind === "settings" &&
    (urlCredentials(text).length > 0 || CREDENTIAL_SETTING.test(text) || CREDENTIAL_LINE.test(text))
  );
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
  /^(.+?)[._-]\d[\d_:T-]*(?:\.(?:gz|xz|bz2|zst))?()$/s,
  /^(.+?)(?: (?:- )?copy(?: \(?\d+\)?)?| ?\(\d+\)|[._-](?:bak|backup|old|orig))(\.\w+)?$/is,
];

/** The paths of which this one may be a backup. */
export function originalsOf(path: string, depth = 2): string[] {
  const name = nameIn(path);
  const folder = path.slice(0, -name.length);
  const originals = BACKUPS.filter((pattern) => pattern.test(name)).map(
    (pattern) => folder + name.replace(pattern, "$1$2"),
  );
  return depth > 1 ? originals.flatMap((original) => [original, ...originalsOf(original, depth - 1)]) : originals;
}
