name: quickstart
instructions: >-
  You answer questions about a small company from its documents.
  Always call search_files first, with one keyword from the question as the query.
# The first one that is available is used. Each is downloaded once, and runs on this computer.
model:
  - local:Qwen/Qwen3-1.7B-GGUF
  - local:HuggingFaceTB/SmolLM2-1.7B-Instruct
toolsets:
  files:
    root: ./documents
limits:
  turns: 6
  output_tokens: 1024
