// Each write here is safe even if another process writes at the same time, as one may after a takeover
// of the lock. It then gives undefined, and is to be tried again.
//
// - Bytes are never overwritten or cut. A record counts only at the offset that it names, so of two
//   appends that saw the same file, the second is void, and its writer finds that out by reading it back.
// - A rewrite makes its draft before it reads the file. An append cancels all drafts after it has written,
//   then checks that the file was not replaced. So a rewrite includes the append, or one of them fails.
import { stat } from "node:fs/promises";
import { dirname } from "node:path";
import { syncFolder } from "../../../host/sync-folder.js";
import type { Contents } from "./contents.js";
import { ignoring, TO_APPEND, TO_READ, withFile } from "./disk.js";
import { cancelDrafts, Draft } from "./draft.js";
import { type Entry, encodeRecord, encodeSeal } from "./format.js";
import type { Replica } from "./replica.js";

/** Whether there is nothing at `path` to lose: no file, or an empty one as `mktemp` makes. */
export async function isVacant(path: string): Promise<boolean> {
  const stats = await stat(path).catch(ignoring("ENOENT"));
  return !stats || (stats.isFile() && stats.size === 0);
}

export function createFile(file: string): Promise<true | undefined> {
  return Draft.of(file, async (draft) => {
    if (!(await isVacant(file))) return true;
    return (await draft.publish([], await stat(file).catch(ignoring("ENOENT")))) || undefined;
  });
}

/** Gives the contents with `entry` in them. */
export function append(file: string, replica: Replica, entry: Entry): Promise<Contents | undefined> {
  return withFile(file, TO_APPEND, async (handle) => {
    await replica.catchUp(handle);
    replica.contents.checkEntry(entry);
    const record = encodeRecord(entry, replica.nextPosition);
    await handle.appendFile(record);
    await handle.datasync();
    if (!(await replica.catchUp(handle, record))) return undefined;

    await cancelDrafts(file);
    if (!(await withFile(file, TO_READ, (current) => replica.mirrors(current)))) return undefined;
    // Whoever last replaced the file may have died before doing this.
    await syncFolder(dirname(file));
    // The entry is safe without its seal, for which a full disk may have no room.
    await handle.appendFile(encodeSeal(replica.nextPosition)).catch(() => {});
    return replica.contents;
  });
}

/** Leaves out replaced faces, debris and the person `without`, and gives the number of that person's faces. */
export function rewrite(
  file: string,
  replica: Replica,
  without?: { readonly namespace: string; readonly name: string },
): Promise<number | undefined> {
  return Draft.of(file, async (draft) => {
    // Opened for writing, so that a read-only file is not replaced.
    const stats = await withFile(file, TO_APPEND, async (handle) => {
      await replica.catchUp(handle);
      return handle.stat();
    });
    const { contents } = replica;
    const removed = without ? contents.countFaces(without.namespace, without.name) : 0;
    // Debris may hold someone who was never added.
    if (removed > 0 || replica.hasDebris || contents.isBloated)
      return (await draft.publish(contents.entries(without), stats)) ? removed : undefined;
    // An earlier removal may have died before doing this.
    await syncFolder(dirname(file));
    return 0;
  });
}
