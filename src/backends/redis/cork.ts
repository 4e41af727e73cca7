import type { Socket } from "node:net";

/** With more than this in flight, throughput matters more than the latency of one. */
const BUSY = 2;

/** Under load, makes the commands of one turn of the event loop share a system call. */
export function corkIfBusy(socket: Socket, inFlight: number): void {
  if (inFlight <= BUSY || socket.writableCorked > 0) return;
  socket.cork();
  setImmediate(() => socket.uncork());
}
