import type { Socket } from "node:net";
import { type Command, Redis, type RedisOptions } from "ioredis";
import type { TensorlaneError } from "../../core/errors.js";
import { labelOf } from "./address.js";
import { type ClientFactory, REPLY_TIMEOUT } from "./client-factory.js";
import { isRedirect, outage, toRedisError } from "./errors.js";

/** Timeouts are counted in ticks, not by the clock, so that a blocked event loop is not mistaken for a dead server. */
const TICK = 250;
/** A large write has longer to be answered: this allows for a network of 5 MB a second. */
const BYTES_PER_MILLISECOND = 5000;
const CLOSED = "the connection was closed";

type Send<T> = (client: Redis) => Promise<T>;

/** The client of whichever master has the hash slot `slot`, and the calls that wait on it. */
interface PoolEntry {
  readonly slot: number;
  readonly client: Redis;
  readonly calls: Set<Call>;
  bytesRead: number;
  lastError?: TensorlaneError;
}

interface PendingCommand {
  readonly command: Send<unknown>;
  resolve(reply: unknown): void;
  reject(error: TensorlaneError): void;
}

interface Call {
  /**
   * Cleared when the call ends. A `Set` keeps its outgrown tables until a full garbage collection, and through this
   * they would keep the values sent and received, which brings on such collections.
   */
  pending: PendingCommand | undefined;
  readonly slot: number;
  readonly bytes: number;
  /** Milliseconds since it began, or since the server last sent anything. */
  idleMs: number;
  entry?: PoolEntry;
  sentOn?: Socket;
  /** The last reply that redirected it, such as MOVED. Such a reply does not reset the timeout. */
  redirect?: unknown;
}

/**
 * Sends commands over one client for each master. It connects on first use, and replaces a socket that closes, stops
 * answering or no longer leads to the master. A call that was in flight is then sent again, so every command must be
 * safe to repeat. On a cluster, a call whose hash slot is being moved waits in the same way.
 *
 * No call hangs: it fails with `unavailable` once the server has sent nothing for 3 s, plus 1 s for each 5 MB written.
 * A call that has failed is never sent afterwards.
 */
export class ClientPool {
  /** The client that takes the calls which name no key. */
  readonly client: Redis;
  readonly address: string;
  readonly #factory: ClientFactory;
  readonly #options: RedisOptions;
  readonly #entries: PoolEntry[] = [];
  readonly #probe: HashSlotProbe | undefined;
  #watchdog: ReturnType<typeof setInterval> | undefined;
  #closed = false;

  constructor(factory: ClientFactory, options: RedisOptions = {}) {
    this.#factory = factory;
    this.#options = options;
    this.#probe = factory.slotMap && new HashSlotProbe();
    this.address = factory.address.label;
    this.client = this.#open(0).client;
  }

  /** `command` must name a key at once, and keep to that key's hash slot. `bytes` is the size of a large payload. */
  call<T>(command: Send<T>, bytes = 0): Promise<T> {
    return this.callAt(this.#probe?.slotOf(command) ?? 0, command, bytes);
  }

  callAt<T>(slot: number, command: Send<T>, bytes = 0): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      if (this.#closed) return reject(outage(this.address, CLOSED));
      this.#watchdog ??= setInterval(() => this.#tick(), TICK);
      this.#dispatch({ pending: { command, resolve, reject }, slot, bytes, idleMs: 0 });
    });
  }

  get isCluster(): boolean {
    return this.#probe !== undefined;
  }

  /** One hash slot of each server that takes writes, by its address. */
  async masters(): Promise<Map<string, number>> {
    const { address, slotMap } = this.#factory;
    if (address.topology === "sentinel") return new Map([[await this.call(peerOf), 0]]);
    if (slotMap === undefined) return new Map([[this.address, 0]]);
    if (slotMap.masters().size === 0) await this.call((client) => client.ping());
    return slotMap.masters();
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#watchdog);
    for (const { client, calls } of this.#entries) {
      client.disconnect();
      for (const call of calls) this.#fail(call, outage(this.address, CLOSED));
    }
  }

  toRedisError(error: unknown): TensorlaneError {
    return toRedisError(error, this.address);
  }

  #open(slot: number): PoolEntry {
    const own = { lazyConnect: true, enableOfflineQueue: false, autoResendUnfulfilledCommands: false };
    const client = this.#factory.open(slot, { ...this.#options, ...own });
    const entry: PoolEntry = { slot, client, calls: new Set(), bytesRead: 0 };
    client.on("ready", () => {
      entry.lastError = undefined;
      entry.bytesRead = client.stream.bytesRead;
      for (const call of entry.calls) if (call.sentOn !== client.stream) this.#dispatch(call);
    });
    client.on("error", (error: Error) => {
      entry.lastError = this.toRedisError(error);
      // Waiting will not fix a wrong password or address.
      if (entry.lastError.code !== "unavailable") for (const call of entry.calls) this.#fail(call, error);
    });
    this.#entries.push(entry);
    return entry;
  }

  #dispatch(call: Call): void {
    const { slotMap } = this.#factory;
    const master = slotMap?.masterOf(call.slot);
    const entry =
      this.#entries.find(({ slot }) => slotMap?.masterOf(slot) === master) ?? this.#open(call.slot);
    if (entry !== call.entry) call.entry?.calls.delete(call);
    call.entry = entry;
    entry.calls.add(call);
    if (entry.client.status === "ready") this.#send(call, entry.client);
    // A failure arrives as an "error" event too.
    else if (entry.client.status === "wait") entry.client.connect().catch(() => {});
  }

  #send(call: Call, client: Redis): void {
    const socket = client.stream;
    call.sentOn = socket;
    batchWritesIfBusy(socket, call.entry?.calls.size ?? 0);
    call.pending?.command(client).then(
      (reply) => this.#end(call)?.resolve(reply),
      (error: unknown) => {
        if (isRedirect(error)) call.redirect = error;
        // Once its socket is closing, the call waits for the next one.
        if (socket.writable) this.#fail(call, error);
      },
    );
  }

  #fail(call: Call, error: unknown): void {
    this.#end(call)?.reject(this.toRedisError(error));
  }

  #end(call: Call): PendingCommand | undefined {
    const { pending } = call;
    call.pending = undefined;
    call.entry?.calls.delete(call);
    return pending;
  }

  #tick(): void {
    const busy = this.#entries.filter(({ calls }) => calls.size > 0);
    for (const entry of busy) this.#checkTimeouts(entry);
    if (busy.length > 0) return;
    clearInterval(this.#watchdog);
    this.#watchdog = undefined;
  }

  #checkTimeouts(entry: PoolEntry): void {
    const { status, stream } = entry.client;
    const ready = status === "ready";
    const received = ready && stream.bytesRead !== entry.bytesRead;
    if (received) entry.bytesRead = stream.bytesRead;
    let limit = REPLY_TIMEOUT;
    let timedOut = false;
    for (const call of entry.calls) {
      // A reply waits for every write ahead of it.
      if (ready) limit += call.bytes / BYTES_PER_MILLISECOND;
      call.idleMs = received && call.redirect === undefined ? 0 : call.idleMs + TICK;
      if (call.idleMs < limit) continue;
      timedOut = true;
      this.#fail(call, entry.lastError ?? call.redirect ?? outage(this.address, "it does not answer"));
    }
    if (timedOut && (ready || status === "connect")) stream.destroy();
  }
}

async function peerOf({ stream }: Redis): Promise<string> {
  const { remoteAddress: host, remotePort: port } = stream;
  if (host === undefined || port === undefined) throw new Error("The socket has closed.");
  return labelOf({ host, port });
}

/** With fewer in flight, each goes at once, so that Redis works on it while this process prepares the next. */
const BUSY = 16;

/** Under load, buffers the socket for one turn of the event loop, so that its commands share a system call. */
function batchWritesIfBusy(socket: Socket, inFlight: number): void {
  if (inFlight <= BUSY || socket.writableCorked > 0) return;
  socket.cork();
  setImmediate(() => socket.uncork());
}

/** A client that never connects. It finds a call's hash slot in a cluster before the call is really made. */
class HashSlotProbe extends Redis {
  #slot: number | undefined;

  constructor() {
    super({ lazyConnect: true });
  }

  /** The slot of the first key that `call` names before it first waits. */
  slotOf(call: (client: Redis) => Promise<unknown>): number | undefined {
    this.#slot = undefined;
    call(this).catch(() => {});
    return this.#slot;
  }

  override sendCommand(command: Command): Promise<never> {
    this.#slot ??= command.getSlot() ?? undefined;
    return new Promise(() => {});
  }
}
