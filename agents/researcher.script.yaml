# Hosted tools run inside the provider, so a script has nothing to call and gives the answer alone.
Researcher:
  - say: This reply is scripted, so nothing was searched. With a real model you get three trends and their sources.
