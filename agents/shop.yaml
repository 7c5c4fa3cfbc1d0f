# An agent as a tool: the coordinator asks a specialist, gets control back, and answers itself.
agents:
  Coordinator:
    instructions: |
      You help shoppers. Ask product_lookup for prices and stock, and work out any discount with
      calculate_discount. Then answer in one or two sentences.
    tools: [product_lookup, calculate_discount]

  Product lookup:
    instructions: Find the product with search_catalog, and report its name, price, category and stock.
    tools: [search_catalog]

tools:
  product_lookup:
    as_tool: Product lookup
    description: Find a product's price, category and stock.
    arg_name: task
    arg_description: What to look up, in a sentence.

  search_catalog:
    description: Search the catalog by a product's name.
    parameters: {query: string}
    data:
      - {name: Wireless Headphones, price: 149.99, category: Electronics, stock: 42}
    template: |-
      {% for item in data if args.query | lower in item.name | lower or item.name | lower in args.query | lower -%}
      {{ item.name }}: ${{ item.price }}, {{ item.category }}, {{ item.stock }} in stock.
      {%- else -%}
      Nothing matches.
      {%- endfor %}

  calculate_discount:
    description: The price after a discount.
    parameters:
      price: {type: number, minimum: 0}
      percent: {type: number, minimum: 0, maximum: 100}
    template: "${{ '%.2f' | format(args.price * (100 - args.percent) / 100) }}"
