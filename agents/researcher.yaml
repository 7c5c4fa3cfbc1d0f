# Hosted tools: the provider searches the web and your own documents, and the answer cites its sources.
# Set VECTOR_STORE_ID to an OpenAI vector store that holds your notes.
agents:
  Researcher:
    instructions: |
      You research bakery trends for Crumb & Co. in Pune.
      Search the web for what is new, and the company's own notes for what it has already tried.
      Report at most three trends, each with its source, and say when the evidence is thin.
    tools:
      - hosted: {type: web_search, user_location: {type: approximate, country: IN, city: Pune}}
      - hosted: {type: file_search, vector_store_ids: ["${VECTOR_STORE_ID}"], max_num_results: 5}
