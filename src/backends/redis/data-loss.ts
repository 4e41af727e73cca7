/** Which settings of a Redis lose acknowledged runs, and how to change them. By INFO: managed services forbid CONFIG. */
import type { Address } from "./address.js";
import type { ServerInfo } from "./server-info.js";

export interface Risk {
  readonly kind: "eviction" | "persistence";
  readonly server: ServerInfo;
}

const SETTINGS = { eviction: "maxmemory-policy noeviction", persistence: "appendonly yes" } as const;

/** A field that the server does not report is never a risk. */
export function risksOf(server: ServerInfo): Risk[] {
  const { maxmemory, maxmemory_policy: policy = "noeviction", aof_enabled: appends } = server;
  const risks: Risk[] = [];
  if (Number(maxmemory) > 0 && policy !== "noeviction") risks.push({ kind: "eviction", server });
  if (appends === "0" && isOnlyCopy(server)) risks.push({ kind: "persistence", server });
  return risks;
}

/** After `CONFIG SET appendonly yes` the file counts as enabled at once, but a restart cannot load it until this ends. */
export function isWritingFirstFile(server: ServerInfo): boolean {
  const writing = server.aof_rewrite_in_progress === "1" || server.aof_rewrite_scheduled === "1";
  return writing && server.aof_base_size === "0" && isOnlyCopy(server);
}

function isOnlyCopy({ connected_slaves: replicas, role }: ServerInfo): boolean {
  return replicas === "0" && role !== "slave";
}

/** Goes after the server's name, or "It". */
export function describeRisk({ kind, server }: Risk): string {
  return kind === "eviction"
    ? `evicts keys when it is full (${server.maxmemory_policy}), which loses runs without an error`
    : "has neither an append-only file nor a replica, so a crash loses acknowledged runs";
}

/** The command that removes all of `risks`, and what makes it last. It holds no password. */
export function describeFix(address: Address, risks: readonly Risk[]): string {
  const settings = [...new Set(risks.map(({ kind }) => SETTINGS[kind]))];
  const cli = redisCli(address, (risks[0] as Risk).server.address);
  const set = `${cli} CONFIG SET ${settings.join(" ")}`;
  const { tls, topology } = address;
  const certificates = tls?.ca || tls?.cert ? ", with your --cacert, --cert and --key" : "";
  const replicas = topology === "sentinel" ? " Do the same on each replica." : "";
  if (risks.every(({ server }) => server.config_file))
    return `To fix it, run \`${set} && ${cli} CONFIG REWRITE\`${certificates}.${replicas}`;
  const flags = settings.map((setting) => `--${setting}`).join(" ");
  return `To fix it, run \`${set}\`${certificates}, and from now on start Redis with ${flags}.${replicas}`;
}

function redisCli({ topology, login, tls }: Address, server: string): string {
  const colon = server.lastIndexOf(":");
  const [host, port] = [server.slice(0, colon).replace(/^\[|\]$/g, ""), server.slice(colon + 1)];
  return [
    "redis-cli",
    ...(tls ? ["--tls"] : []),
    ...(login.username ? ["--user", shellWord(login.username)] : []),
    ...(login.password ? ["--askpass"] : []),
    // This reaches every node, with the replicas that may become masters.
    ...(topology === "cluster"
      ? ["--cluster", "call", shellWord(`${host}:${port}`)]
      : ["-h", shellWord(host), "-p", port]),
  ].join(" ");
}

function shellWord(text: string): string {
  return /^[\w.:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
