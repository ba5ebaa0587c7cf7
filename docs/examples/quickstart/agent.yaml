name: quickstart
instructions: >-
  Answer questions about our bicycle shop. Always call search_files first,
  with one keyword as the query and "." as the path, like {"query": "parcel", "path": "."}.
# The first one that is available is used. Each is downloaded once, and runs on this computer.
model:
  - local:Qwen/Qwen3-1.7B-GGUF
  - local:HuggingFaceTB/SmolLM2-1.7B-Instruct
toolsets:
  files:
    root: ./documents
    include: [search_files]  # A model this small picks the wrong tool when it has several.
limits:
  turns: 6
  output_tokens: 1024
