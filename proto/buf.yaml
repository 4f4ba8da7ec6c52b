version: v2
lint:
  use: [STANDARD, COMMENT_ENUM, COMMENT_MESSAGE, COMMENT_RPC, COMMENT_SERVICE]
  # The service's name is ketstream.v1.Encoder.
  except: [SERVICE_SUFFIX]
breaking:
  use: [FILE]
  # Version 0.1.0 had none of these options.
  except: [FILE_SAME_GO_PACKAGE, FILE_SAME_JAVA_MULTIPLE_FILES, FILE_SAME_JAVA_OUTER_CLASSNAME, FILE_SAME_JAVA_PACKAGE]
