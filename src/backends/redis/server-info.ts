import type { Link } from "./link.js";

/** INFO's fields by name, and the address of the server that gave them. */
export interface ServerInfo {
  readonly address: string;
  readonly [field: string]: string | undefined;
}

/** INFO, or a section of it, from each server that takes writes. One that forbids INFO reports no fields. */
export async function infoOfMasters(link: Link, section?: string): Promise<ServerInfo[]> {
  const readings = Array.from(await link.masters(), async ([address, slot]) => {
    const text = await link.callAt(slot, (client) =>
      (section ? client.info(section) : client.info()).catch(emptyIfForbidden),
    );
    const fields = Array.from(text.matchAll(/^(\w+):(.*)$/gm), ([, name, value]) => [name, value]);
    return { ...Object.fromEntries(fields), address };
  });
  return Promise.all(readings);
}

function emptyIfForbidden(error: Error): string {
  if (error.message.startsWith("NOPERM")) return "";
  throw error;
}
