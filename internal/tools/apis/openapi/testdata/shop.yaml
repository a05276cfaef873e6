openapi: 3.0.3
info: {title: Shop, version: 2024-01-01}
servers: [{url: "https://{region}.shop.example.com/v1", variables: {region: {default: eu}}}]
x-answers: &answers {responses: {200: {description: Done.}}}
paths:
  /orders/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      <<: *answers
      operationId: orders/get
      summary: Read an order.
      parameters:
        - {name: tags, in: query, schema: {type: array, items: {type: string}}}
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer, maximum: 9007199254740993}}}
        - {name: piped, in: query, style: pipeDelimited, explode: false, schema: {type: array, items: {type: string}}}
        - {name: filter, in: query, style: deepObject, explode: true, schema: {type: object, properties: {state: {type: string}}}}
        - {name: more, in: query, schema: {type: object, additionalProperties: {type: string}}}
        - {name: where, in: query, content: {application/json: {schema: {type: object}}}}
        - {name: "created<", in: query, schema: {type: string}}
        - {name: X-Flags, in: header, schema: {type: array, items: {type: boolean}}}
        - {name: theme, in: cookie, schema: {type: string}}
        - {name: Authorization, in: header, schema: {type: string}}
        - {name: api_key, in: query, schema: {type: string}}
    put:
      <<: *answers
      operationId: putOrder
      requestBody:
        required: true
        content:
          application/xml: {schema: {type: string}}
          application/json: {schema: {$ref: "#/components/schemas/Order"}}
    delete: *answers
  /refunds:
    post:
      <<: *answers
      operationId: PostRefunds
      requestBody:
        content:
          application/x-www-form-urlencoded:
            encoding: {metadata: {style: deepObject, explode: true}, expand: {style: deepObject, explode: true}}
            schema:
              type: object
              required: [order]
              properties:
                order: {type: integer}
                request_id: {type: string}
                events: {type: array, items: {type: string}}
                metadata: {type: object, additionalProperties: {type: string}}
                expand: {type: array, items: {type: string}}
  /uploads:
    post:
      <<: *answers
      operationId: upload
      requestBody:
        content:
          multipart/form-data:
            schema:
              type: object
              properties:
                file: {type: string, format: binary}
                about: {type: object, properties: {size: {type: integer}}}
    put:
      <<: *answers
      operationId: replace
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
    patch:
      <<: *answers
      operationId: tag
      requestBody: {required: true, content: {application/json: {schema: {type: array, items: {type: string}}}}}
  /maps/{at}/{box}:
    get:
      <<: *answers
      operationId: map
      parameters:
        - {name: at, in: path, required: true, style: label, explode: true, schema: {type: array, items: {type: string}}}
        - {name: box, in: path, required: true, style: matrix, explode: true, schema: {type: object, properties: {x: {type: integer}, y: {type: integer}}}}
components:
  securitySchemes: {key: {type: apiKey, in: query, name: api_key}}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
  schemas:
    Stored:
      type: object
      properties: {created: {type: string, readOnly: true}, id: {type: integer}}
    Order:
      allOf:
        - $ref: "#/components/schemas/Stored"
        - required: [created, total]
          properties:
            total: {type: number, minimum: 0.10, exclusiveMinimum: true}
            state: {type: string, enum: [open, paid], nullable: true}
            part: {$ref: "#/components/schemas/Part"}
    Part:
      type: object
      properties: {parts: {type: array, items: {$ref: "#/components/schemas/Part"}}}
