/** Draws what a wait shows. Only photos are decoded: no file can run, and no URL is fetched until it is clicked. */
import type { JSX } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import prettyBytes from "pretty-bytes";
import { isPlainObject } from "../../src/core/util/objects.js";
import { formatCount, truncate } from "../format.js";
import { useObjectUrl } from "../ui/json.js";
import { upright } from "../ui/upright.js";

/** Beyond these, the rest is a click away. */
const PARTS_SHOWN = 24;
const CHARACTERS_SHOWN = 2000;
/** A larger file that is not a photo is only offered for download. */
const LONGEST_TEXT_FILE = 100_000;

/** By their first bytes. SVG is left out, since it can hold scripts. */
const PHOTO_TYPES: Readonly<Record<string, RegExp>> = {
  "image/jpeg": /^\xff\xd8\xff/,
  "image/png": /^\x89PNG/,
  "image/gif": /^GIF8[79]a/,
  "image/webp": /^RIFF.{4}WEBP/s,
  "image/avif": /^.{4}ftypavi[fs]/s,
  "image/bmp": /^BM.{4}\0{4}/s,
};

interface Props {
  readonly value: unknown;
  /** Names a photo for those who cannot see it. */
  readonly name: string;
}

export function Shown({ value, name }: Props): JSX.Element {
  const bytes = useMemo(() => bytesOf(blobField(value, "base64")), [value]);
  if (bytes) return <ShownFile bytes={bytes} name={name} />;
  const url = blobField(value, "url");
  if (url !== undefined && /^https?:\/\//i.test(url)) {
    return (
      <a href={url} target="_blank" rel="noreferrer">
        {truncate(url, CHARACTERS_SHOWN)}
      </a>
    );
  }
  if (typeof value === "string" && value !== "") return <Text text={value} />;
  const parts: unknown[] = typeof value === "object" && value !== null ? Object.values(value) : [];
  const isNumbers = Array.isArray(value) && parts.every((part) => typeof part === "number");
  if (parts.length === 0) return <code>{JSON.stringify(value)}</code>;
  return isNumbers ? <Text text={parts.join(", ")} /> : <Parts value={value} name={name} />;
}

/** Whether a value holds the content of a file. */
export function holdsFile(value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  return blobField(value, "base64") !== undefined || Object.values(value).some(holdsFile);
}

/** In JSON a blob is `{base64}` or `{url}`, perhaps with an `encoding`. */
function blobField(value: unknown, name: "base64" | "url"): string | undefined {
  if (!isPlainObject(value) || Object.keys(value).some((key) => key !== name && key !== "encoding"))
    return undefined;
  return typeof value[name] === "string" ? value[name] : undefined;
}

/** One character for each byte. A user's own field may be called base64, and hold anything. */
function bytesOf(base64: string | undefined): string | undefined {
  try {
    return base64 && atob(base64);
  } catch {
    return undefined;
  }
}

function Parts({ value, name }: Props): JSX.Element {
  const [limit, setLimit] = useState(PARTS_SHOWN);
  const all = useMemo(() => Object.entries(value as object), [value]);
  const parts = all.slice(0, limit);
  return (
    <>
      {Array.isArray(value) ? (
        <ol class="items">
          {parts.map(([key, part], at) => (
            <li key={key}>
              <Shown value={part} name={`${name} ${at + 1}`} />
            </li>
          ))}
        </ol>
      ) : (
        <dl class="parts">
          {parts.map(([key, part]) => (
            <div key={key}>
              <dt>{key}</dt>
              <dd>
                <Shown value={part} name={key} />
              </dd>
            </div>
          ))}
        </dl>
      )}
      {all.length > limit && (
        <button type="button" class="button" onClick={() => setLimit(limit * 10)}>
          Show more of {all.length.toLocaleString()}
        </button>
      )}
    </>
  );
}

function Text({ text }: { readonly text: string }): JSX.Element {
  const [isWhole, setWhole] = useState(text.length <= CHARACTERS_SHOWN);
  return (
    <>
      <p class="text">{isWhole ? text : truncate(text, CHARACTERS_SHOWN)}</p>
      {!isWhole && (
        <button type="button" class="button" onClick={() => setWhole(true)}>
          Show all {formatCount(text.length, "character")}
        </button>
      )}
    </>
  );
}

function ShownFile({ bytes, name }: { readonly bytes: string; readonly name: string }): JSX.Element {
  const { file, text } = useMemo(() => readFile(bytes), [bytes]);
  const download = useObjectUrl(file);
  if (file.type in PHOTO_TYPES) return <Picture file={file} name={name} />;
  return (
    <>
      {text && <Text text={text} />}
      <a href={download} download={name}>
        Download the file ({prettyBytes(file.size)})
      </a>
    </>
  );
}

/** The file's type is never one that a browser would run, even in a tab of its own. */
function readFile(bytes: string): { readonly file: Blob; readonly text?: string } {
  const content = new Uint8Array(bytes.length);
  for (let at = 0; at < bytes.length; at++) content[at] = bytes.charCodeAt(at);
  const type = Object.keys(PHOTO_TYPES).find((one) => PHOTO_TYPES[one]?.test(bytes));
  const file = new Blob([content], { type: type ?? "application/octet-stream" });
  if (type !== undefined || bytes.length > LONGEST_TEXT_FILE) return { file };
  const text = new TextDecoder().decode(content);
  return text.includes("\0") || text.includes("\ufffd") ? { file } : { file, text };
}

/** Its frame has a fixed size, so that nothing moves as it loads. */
function Picture({ file, name }: { readonly file: Blob; readonly name: string }): JSX.Element {
  const [shown, setShown] = useState<Blob>();
  const url = useObjectUrl(shown);
  useEffect(() => void upright(file).then(setShown, () => setShown(file)), [file]);
  return (
    <a class="picture" href={url} target="_blank" rel="noreferrer" title="Open at full size">
      {url && <img src={url} alt={name} />}
    </a>
  );
}
