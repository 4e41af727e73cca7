import { TensorlaneError } from "../errors.js";

/** Refuses stored data in a format that this release does not know, rather than misreading it. */
export function checkFormatVersion(what: string, found: unknown, supported: number): void {
  if (found !== supported) throw unsupportedVersion(what, found, supported);
}

export function unsupportedVersion(what: string, found: unknown, supported: number): TensorlaneError {
  return new TensorlaneError(
    "unsupported_version",
    `This ${what} has format version ${String(found)}, and this Tensorlane reads version ${supported}. Upgrade Tensorlane.`,
  );
}

/** As in package.json, which a bundle cannot read. */
export const PACKAGE_VERSION = "0.1.0";
