/** Why something failed. Codes are stable: they decide retries and exit status, and survive the queue. */
export type ErrorCode =
  /** The run's input is wrong. Never retried, and never caught by a fallback. */
  | "invalid_input"
  /** A pipeline or model is declared wrongly. */
  | "invalid_definition"
  /** An option, flag or address is wrong. */
  | "invalid_config"
  /** Tensors do not match what the model declares or serves. */
  | "contract_mismatch"
  /** A model, Redis or a step's own service is down. The call is repeated, and that does not count as an attempt. */
  | "unavailable"
  /** A step threw. */
  | "step_failed"
  /** The model server took the request and failed on it. */
  | "model_failed"
  /** A resource's factory threw. */
  | "resource_failed"
  /** A model's weights or files could not be downloaded, or arrived corrupt. */
  | "download_failed"
  /** A value that must be stored or logged cannot be. */
  | "not_portable"
  /** A stage crashed its worker every time that it ran. */
  | "worker_crashed"
  /** The queue is too deep, or Redis too full, to take a new run. */
  | "overloaded"
  /** An idempotency key was reused with another input, a run is in no state to be retried, or a wait takes no more answers. */
  | "conflict"
  /** Stored data comes from a newer Tensorlane. */
  | "unsupported_version"
  /** The gateway got no valid key or token. */
  | "unauthorized"
  /** The gateway refuses the page, the host name, or this use of a token. */
  | "forbidden"
  /** The gateway failed in a way that it did not foresee. */
  | "internal"
  /** A run passed its deadline, or a step or call its timeout. */
  | "deadline_exceeded"
  /** The run or call was cancelled. */
  | "cancelled"
  /** A value, body or file is over a limit. The message names the limit. */
  | "too_large"
  /** There is no such run, wait, pipeline or model. */
  | "not_found";

/** An error as it is stored, logged and printed, with no secret in its message. */
export interface ErrorInfo {
  /** The kind of failure. Test this, not the message. */
  readonly code: ErrorCode;
  /** The cause and the fix, for people. Its wording may change. */
  readonly message: string;
  /** The path of the step that failed, such as `recognise/embed`. */
  readonly step?: string;
}

/**
 * The class of every error that Tensorlane throws. Throw it from a step to choose the run's error code.
 *
 * @example
 * if (faces.length === 0) throw new TensorlaneError("invalid_input", "The photo has no face.");
 */
export class TensorlaneError extends Error {
  override readonly name = "TensorlaneError";
  /** The kind of failure. Test this, not the message. */
  readonly code: ErrorCode;
  /** The path of the step that failed, if one did. */
  readonly step: string | undefined;
  /**
   * How long to wait before the step is tried again: a duration, or the text of a `Retry-After` header. An `unavailable`
   * error is always tried again, and others if the step has `retry`.
   */
  declare readonly retryAfter?: number | string;

  constructor(
    code: ErrorCode,
    message: string,
    options: { step?: string; cause?: unknown; retryAfter?: number | string | null } = {},
  ) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.step = options.step;
    if (options.retryAfter) this.retryAfter = options.retryAfter;
  }

  /** Returns the error as plain data, with secrets hidden in its message. */
  toJSON(): ErrorInfo {
    const { code, step } = this;
    const message = hideSecrets?.(this.message) ?? this.message;
    return step === undefined ? { code, message } : { code, message, step };
  }
}

let hideSecrets: ((message: string) => string) | undefined;

/** Called by any process that has a runtime. The HTTP client has none, and stays small without the patterns. */
export function hideSecretsWith(hide: (message: string) => string): void {
  hideSecrets = hide;
}

export function invalidConfig(message: string, cause?: unknown): TensorlaneError {
  return new TensorlaneError("invalid_config", message, { cause });
}

export function invalidInput(message: string, cause?: unknown): TensorlaneError {
  return new TensorlaneError("invalid_input", message, { cause });
}

export function contractMismatch(message: string, cause?: unknown): TensorlaneError {
  return new TensorlaneError("contract_mismatch", message, { cause });
}

export function messageOf(thrown: unknown): string {
  if (typeof thrown !== "object" || thrown === null) return String(thrown);
  // Some libraries reject with plain objects.
  const { message, name, code } = thrown as Record<string, unknown>;
  const text = [message, code, name].find((field) => typeof field === "string" && field !== "");
  return (text as string | undefined) ?? "An object with no message was thrown.";
}

export function hasCode(thrown: unknown, code: ErrorCode): thrown is TensorlaneError {
  return thrown instanceof TensorlaneError && thrown.code === code;
}

/** Keeps a `TensorlaneError`, and wraps anything else under `code`. */
export function toTensorlaneError(thrown: unknown, code: ErrorCode): TensorlaneError {
  if (thrown instanceof TensorlaneError) return thrown;
  return new TensorlaneError(code, messageOf(thrown), { cause: thrown });
}
