team: shop.yaml
script: {file: shop.script.yaml}

cases:
  - name: control comes back to the coordinator
    user: What do the wireless headphones cost with 20% off?
    expect:
      path: [Coordinator]
      called_in_order: [product_lookup, search_catalog, calculate_discount]
      returned: {search_catalog: "$149.99", calculate_discount: "$119.99"}
      output_contains: "119.99"
