# The HTTP API, its event streams and an S3 trigger, on AWS Lambda. Workers run elsewhere, on the same Redis.
# Bundle the functions first: see docs/serverless.md.
service: tensorlane

provider:
  name: aws
  runtime: nodejs24.x
  architecture: arm64
  region: ${env:AWS_REGION, 'us-east-1'}
  memorySize: 1024
  logRetentionInDays: 30
  versionFunctions: false
  environment:
    TENSORLANE_REDIS: ${env:TENSORLANE_REDIS}
    TENSORLANE_PREFIX: ${env:TENSORLANE_PREFIX, ''}
    TENSORLANE_DURABLE: ${env:TENSORLANE_DURABLE, ''}
  s3:
    files:
      name: ${env:TENSORLANE_BUCKET}
      lifecycleConfiguration:
        Rules:
          # Outlasts a batch run's deadline, and leaves time to retry it.
          - { Status: Enabled, Prefix: uploads/, ExpirationInDays: 14 }
          - { Status: Enabled, AbortIncompleteMultipartUpload: { DaysAfterInitiation: 1 } }

package:
  individually: true
  excludeDevDependencies: false
  patterns: ["!**"]

functions:
  http:
    handler: .lambda/http.handler
    package: { patterns: [.lambda/http.mjs] }
    role: HttpRole
    # API Gateway gives up after 30 s.
    timeout: 29
    environment: &gateway
      TENSORLANE_API_KEY: ${env:TENSORLANE_API_KEY}
      TENSORLANE_UPLOADS: s3://${env:TENSORLANE_BUCKET}/uploads
      TENSORLANE_BLOBS: ${env:TENSORLANE_BLOBS, ''}
      TENSORLANE_CORS: ${env:TENSORLANE_CORS, ''}
      TENSORLANE_ALLOW_URLS: ${env:TENSORLANE_ALLOW_URLS, ''}
      TENSORLANE_ALLOW_WEBHOOKS: ${env:TENSORLANE_ALLOW_WEBHOOKS, ''}
    events:
      - httpApi: "*"

  events:
    handler: .lambda/events.handler
    package: { patterns: [.lambda/events.mjs] }
    role: EventsRole
    # A stream whose reader has left is billed until its run ends, or for nearly this long.
    timeout: 120
    environment: *gateway
    url: { invokeMode: RESPONSE_STREAM }

  trigger:
    handler: .lambda/trigger.handler
    package: { patterns: [.lambda/trigger.mjs] }
    role: TriggerRole
    timeout: 29
    environment:
      TENSORLANE_PIPELINE: ${env:TENSORLANE_PIPELINE, 'faces'}
      TENSORLANE_FIELD: ${env:TENSORLANE_FIELD, 'image'}
      TENSORLANE_WEBHOOK: ${env:TENSORLANE_WEBHOOK, ''}
    events:
      # Not uploads/, whose files the caller submits.
      - s3: { bucket: files, event: "s3:ObjectCreated:*", rules: [{ prefix: incoming/ }] }
    maximumRetryAttempts: 2
    destinations:
      onFailure: { type: sqs, arn: !GetAtt FailedEvents.Arn }

resources:
  Conditions:
    InVpc: !Not [!Equals ["${env:TENSORLANE_SUBNETS, ''}", ""]]
    HasBlobs: !Not [!Equals ["${env:TENSORLANE_BLOBS, ''}", ""]]
    HasCors: !Not [!Equals ["${env:TENSORLANE_CORS, ''}", ""]]

  Resources:
    FailedEvents:
      Type: AWS::SQS::Queue
      Properties: { MessageRetentionPeriod: 1209600, SqsManagedSseEnabled: true }

    HttpRole:
      Type: AWS::IAM::Role
      Properties:
        AssumeRolePolicyDocument: &lambda
          Version: "2012-10-17"
          Statement:
            - { Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: sts:AssumeRole }
        Policies:
          - PolicyName: rights
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: &logs [logs:CreateLogStream, logs:PutLogEvents]
                  Resource: !GetAtt HttpLogGroup.Arn
                # A presigned URL has the rights of its signer.
                - &uploads
                  Effect: Allow
                  Action: [s3:PutObject]
                  Resource: !Sub arn:${AWS::Partition}:s3:::${env:TENSORLANE_BUCKET}/uploads/*
                - &blobs
                  Fn::If:
                    - HasBlobs
                    - Effect: Allow
                      Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                      Resource: !Sub
                        - arn:${AWS::Partition}:s3:::${Folder}/*
                        - Folder: !Join ["", !Split ["s3://", "${env:TENSORLANE_BLOBS, ''}"]]
                    - !Ref AWS::NoValue
                # Lambda joins a VPC with these, and needs them on every resource.
                - &network
                  Fn::If:
                    - InVpc
                    - Effect: Allow
                      Action:
                        - ec2:CreateNetworkInterface
                        - ec2:DescribeNetworkInterfaces
                        - ec2:DescribeSubnets
                        - ec2:DeleteNetworkInterface
                        - ec2:AssignPrivateIpAddresses
                        - ec2:UnassignPrivateIpAddresses
                      Resource: "*"
                    - !Ref AWS::NoValue

    EventsRole:
      Type: AWS::IAM::Role
      Properties:
        AssumeRolePolicyDocument: *lambda
        Policies:
          - PolicyName: rights
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - { Effect: Allow, Action: *logs, Resource: !GetAtt EventsLogGroup.Arn }
                - *uploads
                - *blobs
                - *network

    # The trigger passes on an object's name. Only workers read it.
    TriggerRole:
      Type: AWS::IAM::Role
      Properties:
        AssumeRolePolicyDocument: *lambda
        Policies:
          - PolicyName: rights
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - { Effect: Allow, Action: *logs, Resource: !GetAtt TriggerLogGroup.Arn }
                - { Effect: Allow, Action: [sqs:SendMessage], Resource: !GetAtt FailedEvents.Arn }
                - *network

  extensions:
    HttpLambdaFunction: &vpc
      Properties:
        VpcConfig: !If
          - InVpc
          - SubnetIds: !Split [",", "${env:TENSORLANE_SUBNETS, ''}"]
            SecurityGroupIds: !Split [",", "${env:TENSORLANE_SECURITY_GROUPS, ''}"]
          - !Ref AWS::NoValue
    EventsLambdaFunction: *vpc
    TriggerLambdaFunction: *vpc
    S3BucketFiles:
      Properties:
        CorsConfiguration: !If
          - HasCors
          - CorsRules:
              - AllowedMethods: [PUT]
                AllowedHeaders: ["*"]
                AllowedOrigins: !Split [",", "${env:TENSORLANE_CORS, ''}"]
          - !Ref AWS::NoValue

  Outputs:
    FailedEventsUrl: { Value: !Ref FailedEvents }
