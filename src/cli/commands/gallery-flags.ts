import { invalidConfig, messageOf } from "../../errors.js";
import { checkedName, namespaceOf } from "../../vision/gallery/names.js";
import type { SharedFlags } from "../settings.js";

export interface GalleryFlags extends SharedFlags {
  readonly namespace?: string;
  readonly json?: boolean;
}

export function namespaceIn(flags: GalleryFlags): string {
  return asArgument(() => namespaceOf(flags));
}

export function nameIn(argument: string): string {
  return asArgument(() => checkedName(argument));
}

function asArgument(check: () => string): string {
  try {
    return check();
  } catch (error) {
    throw invalidConfig(messageOf(error));
  }
}
