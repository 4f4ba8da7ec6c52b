version: v2
lint:
  use: [STANDARD, COMMENT_ENUM, COMMENT_MESSAGE, COMMENT_RPC, COMMENT_SERVICE]
  # The service's name is ketstream.v1.Encoder.
  except: [SERVICE_SUFFIX]
