<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>statecar</groupId>
  <artifactId>sdk-client</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>io.dapr</groupId>
      <artifactId>dapr-sdk</artifactId>
      <version>1.17.1</version>
    </dependency>
  </dependencies>
</project>
