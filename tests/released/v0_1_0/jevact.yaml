version: 1
default: ci
engines:
  ci: recorded:answers.jsonl
  tuned: {engine: "recorded:answers.jsonl", tuning: bikes.tuning.yaml, timeout: 20, price: {input: 2, question: 0.5}}
  edge: {engine: "onnx:export", threads: 1, cache_bytes: 0}
  api: {engine: "openai:chat", base_url: "http://127.0.0.1:8080/v1", context_tokens: 3000, logprobs: false}
