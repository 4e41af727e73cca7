import type { Writable } from "node:stream";
import { Command } from "ioredis";

/** Below this, a copy costs less than a write of its own. */
const MIN_UNCOPIED_BYTES = 32_768;

export function isWorthNotCopying(argument: unknown): boolean {
  return argument instanceof Buffer && argument.length >= MIN_UNCOPIED_BYTES;
}

/** Hands its buffers to the socket as they are. ioredis would join the whole command into a new one. */
export class UncopiedCommand extends Command {
  /** Writes it all now, and leaves ioredis nothing to write: a step may hold the event loop before the next tick. */
  override toWritable(socket: Writable): string {
    socket.cork();
    let text = `*${this.args.length + 1}\r\n`;
    // The constructor has made text of the numbers.
    for (const argument of [this.name, ...(this.args as (string | Buffer)[])]) {
      text += `$${Buffer.byteLength(argument)}\r\n`;
      if (typeof argument === "string") {
        text += `${argument}\r\n`;
      } else {
        socket.write(text);
        socket.write(argument);
        text = "\r\n";
      }
    }
    socket.write(text);
    socket.uncork();
    return "";
  }
}
