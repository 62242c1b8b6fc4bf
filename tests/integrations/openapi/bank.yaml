openapi: 3.0.3
info: {title: Bank, version: 2030-01-31}
paths:
  /accounts/{id}:
    parameters:
      - &id {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: Show an account, in € or kr.
      parameters:
        - {name: id, in: query, schema: {type: integer}}
        - {name: on, in: query, schema: {type: string, format: date, default: 2030-01-31}}
        - {name: country, in: query, schema: {type: string, enum: [NO, SE, yes, 12:30, 0150]}}
        - {name: pass, in: query, required: true, schema: {type: string}}
        - {name: Host, in: header, schema: {type: string}}
      responses:
        200: {description: Found}
  /accounts/{id}/transfers:
    post:
      operationId: transfer
      description: |
        Move money.
        It cannot be undone.
      parameters:
        - <<: *id
          description: The payer
      requestBody: {$ref: '#/components/requestBodies/Transfer'}
      responses:
        201: {description: Made}
components:
  securitySchemes:
    key: {type: apiKey, in: query, name: pass}
  requestBodies:
    Transfer:
      required: true
      content:
        application/json:
          schema: {$ref: '#/components/schemas/Transfer'}
  schemas:
    Transfer:
      type: object
      required: [id, amount]
      properties:
        id: {type: string, readOnly: true}
        amount: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 1e3, example: 5}
        title: {type: string, nullable: true}
        payee: {nullable: true, allOf: [{$ref: '#/components/schemas/Payee'}]}
    Payee:
      required: [created, iban]
      allOf:
        - properties: {created: {type: string, readOnly: true}}
        - properties: {iban: {type: string}}
