import type { Redis } from "ioredis";
import { isWorthNotCopying, UncopiedCommand } from "./uncopied-command.js";

export type ScriptArgument = string | number | Buffer;
type Command = (
  keyCount: number,
  keys: readonly string[],
  args: readonly ScriptArgument[],
) => Promise<unknown>;

/** Calls a Lua script. Strings in its reply come as Buffers. */
export type Script<Reply> = (
  client: Redis,
  keys: readonly string[],
  args: readonly ScriptArgument[],
) => Promise<Reply>;

export function script<Reply>(name: string, lua: string): Script<Reply> {
  const command = `tensorlane:${name}`;
  return (client, keys, args) => {
    // Beside such a value the script's text is small, and sending it saves knowing whether the server has it.
    if (args.some(isWorthNotCopying))
      return client.sendCommand(
        new UncopiedCommand("eval", [lua, keys.length, ...keys, ...args]),
      ) as Promise<Reply>;
    if (!(command in client)) client.defineCommand(command, { lua });
    const call = (client as unknown as Record<string, Command>)[`${command}Buffer`] as Command;
    return call.call(client, keys.length, keys, args) as Promise<Reply>;
  };
}
