# A bakery's questions and answers, with no chat model at all. It needs no key and no script:
#
#   crumb-agents run faq.yaml "Can I send back a jar?"
#
# A router picks out greetings, thanks and requests for a person. Any other message gets the best passage of the help centre.
# Put your own Markdown, text, HTML or PDF files in `help`. A language model wrote the articles and the examples.
agents:
  Front desk:
    router: {precision: 0.9, otherwise: Answers}
    handoffs: [Welcome, Goodbye, Contact]

  Answers:
    steps:
      - {search: help, results: 1}
      - template: "{{ output[0].text if output else 'I found nothing about that. Please try other words.' }}"

  Welcome:
    examples: [Hello, Hi, Hi there, Hey, Hello there, Good morning, Good afternoon, Good evening, Namaste, Is anyone there?]
    steps: {template: "Hello! Ask me about returns, delivery, our food or our shops."}

  Goodbye:
    examples: [Thanks, Thank you, "Thank you, bye", OK, Okay thanks, Goodbye, Bye, That is all, Great, "Got it, cheers"]
    steps: {template: You are welcome. Come back soon!}

  Contact:
    examples:
      - I want to talk to a person
      - Can I speak to a human?
      - Put me through to your staff
      - Get me a real person please
      - What is your phone number?
      - How do I contact you?
      - I need to speak with the manager
      - Can somebody call me?
      - Is there an email address for support?
      - Connect me to customer service
      - human
      - live agent
      - customer support
      - I want to make a complaint
    steps: {template: "Write to help@example.com, and one of us will answer within a day."}
