/**
 * Declares every command and flag. An action imports its file in commands/ only when it is called, which keeps
 * `--help` quick. After a change here, `npm run generate` rewrites the tables in docs/cli.md.
 */
import { Command, Option } from "commander";
import {
  aboveZero,
  addLabel,
  duration,
  probability,
  repeatable,
  SHARED_FLAGS,
  type SharedFlag,
  wholeNumber,
} from "./flags.js";
import { ownPackage } from "./own-package.js";
import { SHIPPED } from "./shipped.js";

const PIPELINE = `${[...SHIPPED.keys()].join(", ")}, one in the config file, or a .ts or .js file`;
const API_KEY = "Set TENSORLANE_API_KEY to require a bearer token.";
const EACH_ID = "An unknown id is reported and makes the exit status 1. The other ids are still processed.";
const EACH_REPLICA =
  "It acts on every replica. A replica or model that fails is reported and makes the exit status 1.";

// Whatever reads runs from Redis needs `--blobs` too, since their values may be in S3.
const REDIS = ["redis", "prefix", "blobs", "noDurable"] as const;
const WORK = [...REDIS, "triton", "models", "gallery", "concurrency", "config"] as const;
const INPUTS = ["input", "file", "encoding", "allowUrl"] as const;
const PROFILE_FILE = ["profileOut", "profileFormat", "force"] as const;
const LOG = ["logFormat", "logLevel"] as const;

const port = wholeNumber(0, 65535);

const limit = (): Option =>
  new Option("--limit <n>", "at most this many, or all")
    .argParser((text) => (text === "all" ? Number.POSITIVE_INFINITY : wholeNumber(1)(text)))
    .default(50);

export function createProgram(): Command {
  const program = new Command("tensorlane")
    .description("Runs inference pipelines, in this process or on workers.")
    .version(ownPackage.version)
    .showHelpAfterError("Add --help to see the usage.")
    // Commander repeats a misspelt flag with its value, which may be a URL with a password.
    .configureOutput({ outputError: (text, write) => write(text.replace(/('--[\w-]+)=.*'/s, "$1'")) })
    .exitOverride();

  addPipelineCommands(program);
  addDeploymentCommands(program);
  addRunsCommands(define(program, "runs", { summary: "inspect and control the runs in Redis" }));
  addModelsCommands(define(program, "models", { summary: "download, serve, declare and control models" }));
  addGalleryCommands(define(program, "gallery", { summary: "manage the people whom faces can name" }));
  return program;
}

interface Declaration {
  /** One line, for lists of commands and for docs/cli.md. */
  readonly summary: string;
  /** Paragraphs that only the command's own `--help` shows. */
  readonly details?: readonly string[];
  readonly shared?: readonly SharedFlag[];
}

function define(parent: Command, name: string, { summary, details = [], shared = [] }: Declaration): Command {
  const sentence = `${summary.charAt(0).toUpperCase()}${summary.slice(1)}.`;
  const command = parent
    .command(name)
    .summary(summary)
    .description([sentence, ...details].join("\n\n"));
  for (const flag of shared) command.addOption(SHARED_FLAGS[flag]());
  return command;
}

function addPipelineCommands(program: Command): void {
  define(program, "init", {
    summary: "create a working project",
    details: [
      "It writes a pipeline, its tests, a config file, a sample photo and a model that needs no download. The project depends on Tensorlane from where this copy came: a registry, a tarball, git, or a link to a checkout or global install.",
      "An existing package.json gains only what it lacks, .gitignore gains lines for .env, galleries and annotated photos, and README.md and tsconfig.json are kept. If another of its files exists, nothing is written.",
    ],
  })
    .argument("[dir]", "created if it is missing", ".")
    .action(async (dir) => (await import("./commands/init.js")).init(dir));

  define(program, "run", {
    summary: "run a pipeline once for each file, showing its steps live",
    details: [
      "A missing or bad file fails alone. Ctrl-C cancels the runs, on workers too, and so does closing the output, as | head does.",
      "When a run on Redis waits, it prints the command that answers it. In this process it asks for the answer on the terminal, and with no terminal it cancels the run, unless the wait times out within 10 s.",
      "--json prints {source, runId, status, output or error} for each input, in the order given. source is the path as given: that of the first --file if there are no files, and null with neither. runId is null for an input that never became a run, which --events reports only on stderr. npx corrupts file names that are not UTF-8, so for those call node_modules/.bin/tensorlane.",
      "A field of --input that the pipeline would drop is an error if it names a tenant or is spelt almost like an unfilled field, and otherwise a warning. A URL that you type needs no --allow-url.",
      "--annotate writes NAME.annotated.jpg, readable only by you, and numbers a name that is taken. Without --force, --profile-out replaces only an earlier profile. It never replaces an input.",
    ],
    shared: [...INPUTS, "json", "events", ...WORK, "noRedis", "noFuse", ...PROFILE_FILE],
  })
    .argument("<pipeline>", PIPELINE)
    .argument("[files...]", "each path or URL fills the pipeline's blob field")
    .option("--profile", "show each run's critical path on stderr")
    .option("--annotate <dir>", "write each photo there, with its faces drawn on it")
    .option(
      "--deadline <duration>",
      "each run's time limit, including queues and waits (default: 10m without progress)",
      duration(1),
    )
    .action(async (name, files, flags) => (await import("./commands/run.js")).run(name, files, flags));

  define(program, "batch", {
    summary: "run a pipeline over many inputs, resuming after interruptions",
    details: [
      "It exits with 1 if the result file holds a failure, or if it was interrupted. Without a terminal, it logs its progress every 10 s.",
      "On Redis, inputs that wait for an answer leave the window, and the batch ends once they have. In this process nobody can answer, so they are cancelled, unless the wait times out within 10 s.",
      "A result is stale if other code, models, gallery or shared input made it. Stale results are refused without --redo-stale or --keep-stale.",
    ],
    shared: [...INPUTS, ...WORK, "noRedis", "noFuse"],
  })
    .argument("<pipeline>", PIPELINE)
    .argument(
      "<source...>",
      "one folder, quoted glob, s3:// prefix, or .csv, .tsv, .jsonl or .ndjson manifest",
    )
    .usage("[options] <pipeline> <source> --out <file>")
    .requiredOption("--out <file>", "the result file, with a JSON line for each input")
    .option("--retry-failed", "run the failed inputs again")
    .option("--redo-stale", "run the inputs with stale results again")
    .option("--keep-stale", "accept stale results")
    .addOption(repeatable("--ignore-column <name>", "leave out a manifest's column"))
    .option("--rate <n>", "the most inputs to start each second", aboveZero)
    .option("--window <n>", "inputs in progress at once (default: 512, or 64 without Redis)", wholeNumber(1))
    .option(
      "--deadline <duration>",
      "each input's time limit, including queues and waits (default: 7d without progress)",
      duration(1),
    )
    .option("--name <name>", "the runs' batch label (default: the result file's name)")
    .option("--profile", "show where the time went, and name the bottleneck")
    .action(async (name, sources, flags) =>
      (await import("./commands/batch.js")).batch(name, sources, flags),
    );

  define(program, "plan", {
    summary: "show a pipeline's stages, and what each stores",
    shared: ["json", "noFuse", "config"],
  })
    .argument("<pipeline>", PIPELINE)
    .addOption(new Option("--mermaid", "print a Mermaid flowchart").conflicts("json"))
    .action(async (name, flags) => (await import("./commands/plan.js")).showPlan(name, flags));
}

function addDeploymentCommands(program: Command): void {
  define(program, "serve", {
    summary: "serve pipelines over HTTP",
    details: [
      `It prints its URL, then any gRPC address on a second line. ${API_KEY} An empty key is an error.`,
      "With Redis and no names, it serves every pipeline that workers publish, and follows their deploys. With names it shows only those pipelines and their runs, and one whose code it can load stays on its own plan.",
      "On SIGTERM or SIGINT it accepts no more connections. With Redis it ends its event streams, whose readers resume elsewhere. Without Redis its runs get 30 s to finish. Other requests then get 10 s.",
    ],
    shared: [...WORK, "noRedis", "noAuth", "allowHost", "allowWebhook", ...LOG],
  })
    .argument(
      "[pipelines...]",
      `${PIPELINE} (default: all that are published on Redis, or in the config file)`,
    )
    .option("--port <port>", "the HTTP port; 0 picks a free one", port, 8080)
    .option("--grpc-port <port>", "also serve the pipelines as Triton models over gRPC", port)
    .option("--host <host>", "the address to listen on", "127.0.0.1")
    .addOption(repeatable("--cors <origin>", "an origin whose pages may call it", "TENSORLANE_CORS"))
    .addOption(
      repeatable(
        "--allow-url <host>",
        "a host or s3:// folder that requests may name, or * for any public host",
        "TENSORLANE_ALLOW_URLS",
      ),
    )
    .option("--uploads <url>", "an s3://bucket/prefix for presigned uploads (env: TENSORLANE_UPLOADS)")
    .option("--max-body <MiB>", "the largest request (default: 64)", wholeNumber(1, 500))
    .option("--max-depth <n>", "refuse runs when a pipeline has this many waiting jobs", wholeNumber(1, 1e9))
    .action(async (names, flags) => (await import("./commands/serve.js")).serve(names, flags));

  define(program, "worker", {
    summary: "process pipelines' jobs from Redis",
    details: [
      "On SIGTERM or SIGINT it drains. A second signal ends it at once, or within 4 s with --processes.",
    ],
    shared: [...WORK, "allowWebhook", ...LOG],
  })
    .argument("[pipelines...]", `${PIPELINE} (default: TENSORLANE_PIPELINES, or all in the config file)`)
    .addOption(repeatable("--lane <lane>", "serve only this lane", "TENSORLANE_LANES"))
    .option("--build <name>", "the name of this code (default: a digest, env: TENSORLANE_BUILD)")
    .option("--processes <n>", "keep this many processes alive, or auto for one per core", (text) =>
      text === "auto" ? text : wholeNumber(1, 1024)(text),
    )
    .option("--drain <duration>", "how long active jobs get after SIGTERM (default: 30s)", duration(0))
    .option(
      "--hang-limit <duration>",
      "with --processes, replace one that is blocked this long (default: 2m)",
      duration(1000),
    )
    .addOption(
      new Option("--metrics-port <port>", "serve Prometheus metrics")
        .argParser(port)
        .env("TENSORLANE_METRICS_PORT"),
    )
    .addOption(
      new Option("--metrics-host <host>", "the address for metrics, 127.0.0.1 by default").env(
        "TENSORLANE_METRICS_HOST",
      ),
    )
    .action(async (names, flags) => (await import("./commands/worker.js")).worker(names, flags));

  define(program, "check", {
    summary: "check model contracts and Redis's settings, and find stranded runs",
    details: [
      "It prints each finding's level, check, subject and message, which are also the keys of --json. The checks are model, redis, version, eviction, persistence, memory and stranded. An error makes the exit status 1.",
    ],
    shared: ["json", ...REDIS, "triton", "models", "config"],
  })
    .argument("<pipeline>", PIPELINE)
    .option("--strict", "exit with 1 after a warning too")
    .action(async (name, flags) => (await import("./commands/check.js")).check(name, flags));
}

function addRunsCommands(runs: Command): void {
  const shared = [...REDIS, "config"] as const;

  define(runs, "list", {
    summary: "list runs, newest first",
    details: [
      "Times are in UTC. The table shortens long labels and errors, and --json does not.",
      "Labels and pipelines have no index, so a filter that matches few runs reads many. A --status other than succeeded narrows what is read.",
    ],
    shared: ["json", ...shared],
  })
    .option("--status <status>", "only runs that are queued, running, succeeded, failed or cancelled")
    .option("--label <name=value>", "only runs with this label (repeatable; all must match)", addLabel)
    .option("--pipeline <name>", "select only this pipeline's runs")
    .option("--stranded", "select the unfinished runs that no worker can continue")
    .addOption(limit())
    .action(async (flags) => (await import("./commands/runs-read.js")).list(flags));

  define(runs, "show", {
    summary: "show a run's record, and its open waits, output or error",
    shared: ["json", ...shared],
  })
    .argument("<id>")
    .action(async (id, flags) => (await import("./commands/runs-read.js")).show(id, flags));

  define(runs, "watch", {
    summary: "show a run's steps, from start to end",
    details: ["It exits with 1 unless the run succeeds. Ctrl-C leaves the run going."],
    shared: ["events", ...shared],
  })
    .argument("<id>")
    .action(async (id, flags) => (await import("./commands/runs-read.js")).watch(id, flags));

  define(runs, "profile", {
    summary: "show a run's critical path",
    details: [
      "--json prints the whole profile. Without --force, --profile-out replaces only an earlier profile.",
    ],
    shared: ["json", ...PROFILE_FILE, ...shared],
  })
    .argument("<id>")
    .action(async (id, flags) => (await import("./commands/runs-read.js")).showProfile(id, flags));

  define(runs, "waits", {
    summary: "list the waits that need an answer, newest run first",
    details: [
      "The table shortens what each shows, and runs show prints it whole. --json prints {runId, pipeline, labels, id, step, index, shown, since, until, schema}, with files in base64.",
    ],
    shared: ["json", ...shared],
  })
    .option("--label <name=value>", "only runs with this label (repeatable; all must match)", addLabel)
    .option("--pipeline <name>", "select only this pipeline's runs")
    .option("--run <id>", "only this run's waits")
    .addOption(limit())
    .action(async (flags) => (await import("./commands/runs-read.js")).listWaits(flags));

  define(runs, "answer", {
    summary: "answer a run's wait",
    details: [
      "The first answer wins, and repeating it is harmless. It exits with 1 if the wait's schema refuses the answer, and the wait then stays open.",
    ],
    shared,
  })
    .argument("<run>", "the run's id")
    .argument("<wait>", "the wait's id, from runs waits or runs show")
    .argument("<json>", "the answer; @FILE reads it from a file")
    .action(async (id, wait, json, flags) =>
      (await import("./commands/runs-control.js")).answer(id, wait, json, flags),
    );

  define(runs, "cancel", { summary: "stop runs, wherever they are running", details: [EACH_ID], shared })
    .argument("<ids...>")
    .action(async (ids, flags) => (await import("./commands/runs-control.js")).cancel(ids, flags));

  define(runs, "retry", {
    summary: "restart failed, cancelled or stranded runs, and print the new ids",
    details: [
      `A new run starts from the last checkpoint if that is still valid. Repeating the command returns the same new run. ${EACH_ID}`,
      "--stranded takes the place of ids, and moves those runs to the current plan. It skips the runs of a batch, which moves its own, and exits with 1 if a run has no other plan to move to. --pipeline needs --stranded.",
    ],
    shared,
  })
    .argument("[ids...]")
    .option("--pipeline <name>", "select only this pipeline's runs")
    .option("--stranded", "select the unfinished runs that no worker can continue")
    .action(async (ids, flags) => (await import("./commands/runs-control.js")).retry(ids, flags));

  define(runs, "delete", {
    summary: "erase runs, with their input, values and events",
    details: [`An unfinished run is cancelled first. ${EACH_ID}`],
    shared,
  })
    .argument("<ids...>")
    .action(async (ids, flags) => (await import("./commands/runs-control.js")).erase(ids, flags));
}

function addModelsCommands(models: Command): void {
  const server = ["triton", "server", "config"] as const;
  const codegen = ["codeOut", "force", "repository", ...server] as const;
  const needsControl = `${EACH_REPLICA} The server must run with --model-control-mode=explicit.`;

  define(models, "pull", {
    summary: "download the weights that pipelines pin",
    details: ["It fetches what is in neither the cache nor --models, and prints each file's path."],
    shared: ["models", "config"],
  })
    .argument("<pipelines...>", PIPELINE)
    .action(async (names, flags) => (await import("./commands/models-pull.js")).pull(names, flags));

  define(models, "serve", {
    summary: "serve ONNX models over Triton's protocol",
    details: [
      `It prints its gRPC address, then any REST URL on a second line. Port 0 picks a free one. ${API_KEY}`,
    ],
    shared: ["noAuth", "allowHost"],
  })
    .argument("<dir>", "a Triton model repository")
    .option("--grpc-port <port>", "the gRPC port (default: 8001)", port)
    .option("--http-port <port>", "also serve REST", port)
    .option("--host <host>", "the address to listen on (default: 127.0.0.1)")
    .addOption(
      new Option(
        "--model-control-mode <mode>",
        "set to explicit, lets callers load, upload and unload models",
      )
        .choices(["none", "explicit"])
        .default("none"),
    )
    .action(async (dir, flags) => (await import("./commands/models-serve.js")).serve(dir, flags));

  define(models, "types", {
    summary: "write model(...) declarations from a server or files",
    details: [
      "Names are looked up in --models, then on Triton, then in the models of the environment or config file. An argument is a path if it has a slash or ends in .pbtxt or .onnx, or if it is a folder of models and no flag says where to look.",
      "The output is sorted by name and does not depend on its source, so a diff after a rerun shows what changed. Exports are in camel case: class becomes classModel, 3d becomes model3d, and a second aB becomes aB_2. With --server, each declaration names that server.",
      "A model that cannot be read is reported, the rest are written, and the exit status is 1. Without --force, --out replaces only a file that this command wrote.",
      "From files, only an ONNX model can have its config completed. From Triton, only loaded models are read, and one uploaded with models load --files must be named, since Triton 2.51's index omits it. A server without ModelConfig, such as MLServer, provides only the tensors in its metadata, and no optional inputs.",
    ],
    shared: codegen,
  })
    .argument(
      "[models...]",
      "names, or paths of repositories, model folders, configs or ONNX files (default: all)",
    )
    .action(async (names, flags) => (await import("./commands/models-codegen.js")).types(names, flags));

  define(models, "import", {
    summary: "write a Triton ensemble as a pipeline",
    details: [
      "Its members are read from --triton, --server or --models, or else from the folders beside a path.",
    ],
    shared: codegen,
  })
    .argument("<ensemble>", "its name, or the path of its folder or config")
    .action(async (name, flags) =>
      (await import("./commands/models-codegen.js")).importEnsemble(name, flags),
    );

  define(models, "list", {
    summary: "list a server's models and their states",
    details: [`${EACH_REPLICA} --json prints {name, version, state, reason, replica}.`],
    shared: ["json", ...server],
  }).action(async (flags) => (await import("./commands/models-admin.js")).list(flags));

  define(models, "stats", {
    summary: "show models' request counts and mean times",
    details: [
      `${EACH_REPLICA} The figures are cumulative, so subtract two samples to measure an interval. A mean of nothing is - or null.`,
      "SUCCEEDED and FAILED count requests. BATCH is the rows in one execution of the model. QUEUE MS is a request's wait, COMPUTE MS its time in the model with the copying of tensors, and TOTAL MS its whole time in Triton's core. LAST is the latest request, in UTC.",
      "--json prints {name, version, replica, succeeded, failed, cacheHits, inferences, executions, meanBatchSize, meanQueueMs, meanComputeMs, meanTotalMs, lastInference}. inferences counts rows.",
    ],
    shared: ["json", ...server],
  })
    .argument("[models...]", "(default: all that are loaded)")
    .action(async (names, flags) => (await import("./commands/models-admin.js")).stats(names, flags));

  define(models, "load", {
    summary: "load or reload models on every replica",
    details: [
      `It waits until they are ready. ${needsControl}`,
      "--files sends the folder's config too, if it has one, but no hidden files or __pycache__.",
    ],
    shared: server,
  })
    .argument("<models...>")
    .option("--model-config <file>", "a config.pbtxt, or its JSON form, to use instead")
    .option("--files <dir>", "upload this model's folder")
    .action(async (names, flags) => (await import("./commands/models-admin.js")).load(names, flags));

  define(models, "unload", {
    summary: "unload models from every replica",
    details: [`It waits until they are gone. ${needsControl}`],
    shared: server,
  })
    .argument("<models...>")
    .option("--dependents", "also unload the members that an ensemble loaded")
    .action(async (names, flags) => (await import("./commands/models-admin.js")).unload(names, flags));
}

function addGalleryCommands(gallery: Command): void {
  const people = ["gallery", "namespace", "json", "config"] as const;
  const faceModels = ["faceModels", "triton", "models"] as const;
  const newGallery = "If there is no gallery, it creates tensorlane.gallery beside the nearest config file.";

  define(gallery, "create", {
    summary: "create an empty gallery or namespace",
    details: [`${newGallery} --json prints {namespace}.`],
    shared: people,
  }).action(async (flags) => (await import("./commands/gallery.js")).create(flags));

  define(gallery, "add", {
    summary: "add a person's photos, or a folder of people",
    details: [
      `${newGallery} It exits with 1 if a photo gave no face. --json prints {name, namespace, source, id} for each face.`,
    ],
    shared: [...people, ...faceModels],
  })
    .argument("<name>", "the person's name or, alone, a folder with a folder for each person")
    .argument("[photos...]", "each gives one face")
    .action(async (name, photos, flags) =>
      (await import("./commands/gallery-photos.js")).add(name, photos, flags),
    );

  define(gallery, "list", {
    summary: "list the people, and count their faces",
    details: ["--json prints {name, faces}, or with --namespaces {namespace}."],
    shared: people,
  })
    .addOption(new Option("--namespaces", "list the namespaces instead").conflicts("namespace"))
    .action(async (flags) => (await import("./commands/gallery.js")).list(flags));

  define(gallery, "remove", {
    summary: "erase a person's name and faces",
    details: [
      "With Redis, it also erases their runs of enrol and review that have not succeeded. It exits with 1 for an unknown name. --json prints {name, namespace, faces, runs, keptRuns}.",
    ],
    shared: [...people, ...REDIS],
  })
    .argument("<name>")
    .action(async (name, flags) => (await import("./commands/gallery.js")).remove(name, flags));

  define(gallery, "recover", {
    summary: "copy what is left of a damaged gallery file",
    shared: ["gallery", "config"],
  })
    .argument("<new-file>")
    .action(async (target, flags) => (await import("./commands/gallery.js")).recover(target, flags));

  define(gallery, "calibrate", {
    summary: "suggest a match threshold from labelled photos",
    details: ["--false-match-rate is for one comparison. --json prints the Calibration type, plus cautions."],
    shared: ["json", ...faceModels, "config"],
  })
    .argument("<dir>", "a folder with a folder for each person")
    .option(
      "--gallery-size <faces>",
      "how many faces a search will cover (default: the folder's)",
      wholeNumber(1, 1e9),
    )
    .option(
      "--false-match-rate <r>",
      "the accepted chance that two different people match (default: 0.01 / gallery size, at most 0.001)",
      probability,
    )
    .action(async (folder, flags) =>
      (await import("./commands/gallery-photos.js")).calibrateFolder(folder, flags),
    );
}
