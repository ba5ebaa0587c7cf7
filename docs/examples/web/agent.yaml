name: web
instructions: You run a shop's help desk. Use the refund tool when asked for a refund.
model: ${MODEL:-local:Qwen/Qwen3-1.7B-GGUF}
tools: [shop:refund]
limits:
  turns: 6
