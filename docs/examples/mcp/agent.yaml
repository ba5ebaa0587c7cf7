name: office
instructions: >-
  Answer questions about our office. Always call read_text_file first, like {"path": "office.md"}.
model:
  - local:Qwen/Qwen3-1.7B-GGUF
  - local:HuggingFaceTB/SmolLM2-1.7B-Instruct
mcpServers:
  filesystem:
    command: npx
    args: ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", ./notes]
    include: [read_text_file]  # The server can also write, and a model this small does best with one tool.
limits:
  turns: 6
  output_tokens: 1024
