import { TensorlaneError } from "../../errors.js";
import type { TlsOptions } from "../../net/tls-options.js";
import { isCount } from "../../pipeline/checks.js";
import { checkOptionNames } from "../../util/option-names.js";
import { checkedDepth, type DepthLimits } from "../depth.js";
import { type Address, parseAddress } from "./address.js";
import { Keys } from "./keys.js";

export interface RedisOptions {
  /** Goes before every key, to keep deployments apart on one server. Default: `tensorlane`. */
  readonly prefix?: string;
  /** The waiting jobs of one plan at which new runs are refused. Default: 100,000 live and 1,000,000 batch. */
  readonly maxDepth?: Partial<DepthLimits>;
  /** Milliseconds after which a silent worker loses its jobs. Default: 8,000. */
  readonly lockDuration?: number;
  /** For a `rediss` address. Goes before the files that the address names. */
  readonly tls?: TlsOptions;
}

export interface Settings {
  readonly address: Address;
  readonly keys: Keys;
  readonly maxDepth: DepthLimits;
  readonly lockDuration: number;
}

export function checkedSettings(url: string, options: RedisOptions): Settings {
  checkOptionNames("redis", options, ["prefix", "maxDepth", "lockDuration", "tls"]);
  const { prefix = "tensorlane", lockDuration = 8000 } = options;
  const maxDepth = checkedDepth(options.maxDepth);
  const address = parseAddress(url, options.tls);
  if (!/^[\w.:-]+$/.test(prefix)) {
    throw new TensorlaneError(
      "invalid_config",
      `The prefix "${prefix}" may hold only letters, digits and "_.:-".`,
    );
  }
  if (!isCount(lockDuration)) {
    throw new TensorlaneError("invalid_config", "lockDuration must be a whole number above 0.");
  }
  return { address, keys: new Keys(prefix), maxDepth, lockDuration };
}
