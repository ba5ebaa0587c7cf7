name: handbook
instructions: >-
  Answer questions about our climbing gym. Always call search_knowledge first, with the question as the query.
  End your answer with the source in brackets.
# The first one that is available is used. Each is downloaded once, and runs on this computer.
model:
  - local:Qwen/Qwen3-1.7B-GGUF
  - local:HuggingFaceTB/SmolLM2-1.7B-Instruct
toolsets:
  knowledge:
    root: ./documents
    max_results: 2  # A model this small does best with little to read.
limits:
  turns: 6
  output_tokens: 1024
