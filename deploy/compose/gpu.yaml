# Gives the server every GPU. It needs NVIDIA's container toolkit.
services:
  ketstream:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
