import type * as Sdk from "@aws-sdk/client-s3";
import type * as Presigner from "@aws-sdk/s3-request-presigner";
import { invalidConfig } from "../../errors.js";

/** With two attempts, a store that has gone silent is given up after about 6 s. */
const SILENCE_LIMIT = 3000;
const ATTEMPTS = 2;

let shared: Sdk.S3Client | undefined;

export function loadSdk(): Promise<typeof Sdk> {
  return import("@aws-sdk/client-s3").catch(missing("@aws-sdk/client-s3"));
}

export function loadPresigner(): Promise<typeof Presigner> {
  return import("@aws-sdk/s3-request-presigner").catch(missing("@aws-sdk/s3-request-presigner"));
}

function missing(name: string): (cause: unknown) => never {
  return (cause) => {
    const message = `S3 needs AWS's SDK, which could not be loaded. Run: npm install ${name}`;
    throw invalidConfig(message, cause);
  };
}

/** One for the process, set up by AWS's standard environment. Its idle sockets keep no process alive. */
export function environmentClient({ S3Client }: typeof Sdk): Sdk.S3Client {
  const { AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL } = process.env;
  // Time spent waiting for a pooled socket would count as silence. The callers bound their own requests.
  const agent = { maxSockets: Number.POSITIVE_INFINITY };
  shared ??= new S3Client({
    maxAttempts: ATTEMPTS,
    followRegionRedirects: true,
    expectContinueHeader: false,
    requestHandler: {
      connectionTimeout: SILENCE_LIMIT,
      socketTimeout: SILENCE_LIMIT,
      httpAgent: agent,
      httpsAgent: agent,
    },
    // Other stores seldom have a host name for each bucket, and some refuse the SDK's optional checksums.
    ...((AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL) && {
      forcePathStyle: true,
      requestChecksumCalculation: "WHEN_REQUIRED",
      responseChecksumValidation: "WHEN_REQUIRED",
    }),
  });
  return shared;
}
