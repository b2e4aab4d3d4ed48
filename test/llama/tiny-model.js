// A GGUF file with a one-layer model whose every answer is a run of one letter. It is enough for a real llama-server.
const ALIGNMENT = 32;
const TYPE = { u32: 4, i32: 5, f32: 6, string: 8, array: 9 };

const bytesOf = (typed) => Buffer.from(typed.buffer);
const u32 = (value) => bytesOf(Uint32Array.of(value));
const u64 = (value) => bytesOf(BigUint64Array.of(BigInt(value)));
const string = (text) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);
const ENCODE = { u32, i32: u32, f32: (value) => bytesOf(Float32Array.of(value)), string };

function setting(name, type, value) {
  const values = Array.isArray(value) ? [u32(TYPE.array), u32(TYPE[type]), u64(value.length)] : [u32(TYPE[type])];
  return Buffer.concat([string(name), ...values, ...[value].flat().map(ENCODE[type])]);
}

export function tinyModel(letter, width = 32) {
  const byteTokens = Array.from(
    { length: 256 },
    (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`,
  );
  const tokens = ["<unk>", "<s>", "</s>", ...byteTokens, letter];
  const settings = [
    setting("general.architecture", "string", "llama"),
    ...Object.entries({
      context_length: 4096,
      embedding_length: width,
      feed_forward_length: width,
      block_count: 1,
      "attention.head_count": 1,
    }).map(([name, value]) => setting(`llama.${name}`, "u32", value)),
    setting("llama.attention.layer_norm_rms_epsilon", "f32", 1e-5),
    setting("tokenizer.ggml.model", "string", "llama"),
    setting("tokenizer.ggml.tokens", "string", tokens),
    setting(
      "tokenizer.ggml.scores",
      "f32",
      tokens.map(() => 0),
    ),
    // Unknown, control, byte and normal tokens.
    setting("tokenizer.ggml.token_type", "i32", [2, 3, 3, ...byteTokens.map(() => 6), 1]),
  ];

  // The layer adds nothing, every token embeds alike, and only the letter's row of the output is not zero.
  const filled = (rows, value) => new Float32Array(rows * width).fill(value);
  const tensors = Object.entries({
    token_embd: filled(tokens.length, 1),
    output: filled(tokens.length, 0).fill(1, -width),
    ...Object.fromEntries(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"].map((name) => [name, filled(1, 1)])),
    ...Object.fromEntries(
      ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"].map((name) => [
        `blk.0.${name}`,
        filled(width, 0),
      ]),
    ),
  });
  let offset = 0;
  const index = tensors.flatMap(([name, data]) => {
    const shape = data.length === width ? [width] : [width, data.length / width];
    offset += data.byteLength;
    return [string(`${name}.weight`), u32(shape.length), ...shape.map(u64), u32(0), u64(offset - data.byteLength)];
  });
  const head = Buffer.concat([
    Buffer.from("GGUF"),
    u32(3),
    u64(tensors.length),
    u64(settings.length),
    ...settings,
    ...index,
  ]);
  const padding = Buffer.alloc((ALIGNMENT - (head.length % ALIGNMENT)) % ALIGNMENT);
  return Buffer.concat([head, padding, ...tensors.map(([, data]) => bytesOf(data))]);
}
