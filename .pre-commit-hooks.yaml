- id: specmodel-validate
  name: specmodel validate
  description: Check statistical models. Set `files` to where yours are kept.
  entry: specmodel validate
  language: python
  types: [json]
