version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=github.com/tocsin/tocsin/api
  - local: protoc-gen-go-grpc
    out: .
    opt: module=github.com/tocsin/tocsin/api
